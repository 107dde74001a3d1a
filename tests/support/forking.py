"""Runs kubetide in a fork of a process that has already imported it.

Imports are nine tenths of the cost of starting a server, and the tests start hundreds.
"""

import gc
import importlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "kubetide.cli.main",
        "kubetide.cli.contexts",
        "kubetide.server.run",
        "kubetide.server.sinks",
        "kubetide.sources.dump.source",
        "kubetide.sources.kubernetes.cluster",
    ]
)


def run_forked(*arguments, cwd=".", env=None, timeout=120):
    """Like `subprocess.run` of `kubetide ARGUMENTS`, with its output captured as text.

    `env` adds to this process's variables. A test of imports, pipes, terminals or the
    interpreter's exit needs a new interpreter instead.
    """
    with tempfile.TemporaryDirectory(prefix="kubetide-output-") as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        process = Forked(arguments, stdout, stderr, cwd=cwd, env=env)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
            process.wait()
        return subprocess.CompletedProcess(
            process.args, status, stdout.read_text(), stderr.read_text()
        )


class Forked:
    """Like a `subprocess.Popen` of `kubetide ARGUMENTS`, whose output is appended to files.

    `constants` gives new values to the product's constants, by their full names.
    """

    def __init__(self, arguments, stdout, stderr, cwd=".", env=None, constants=None):
        self.args = [str(argument) for argument in arguments]
        for path in stdout, stderr:
            path.touch()
        environment = os.environ | (env or {})
        settings = self.args, environment, os.path.abspath(cwd), stdout, stderr, constants or {}
        self._process = _CONTEXT.Process(target=_run, args=settings, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _run(arguments, environment, cwd, stdout, stderr, constants):
    from kubetide.cli.main import main

    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    os.chdir(cwd)
    for descriptor, path in (1, stdout), (2, stderr):
        with path.open("ab") as output:
            os.dup2(output.fileno(), descriptor)
    for full_name, value in constants.items():
        module, _, name = full_name.rpartition(".")
        # A constant that has been renamed must not be passed over.
        assert hasattr(importlib.import_module(module), name), full_name
        setattr(sys.modules[module], name, value)
    # A collection would otherwise copy every page that is shared with the parent.
    gc.freeze()
    try:
        main(arguments, prog_name="kubetide")
    except SystemExit as ending:
        status = ending.code
    # As at an interpreter's exit, whatever was left open gets to say so.
    gc.collect()
    sys.exit(status)
