"""Runs a local control plane until Ctrl-C. Start it with `make cluster`."""

import contextlib
import signal
import sys
import time
from pathlib import Path

from tests.support.control_plane import ControlPlane
from tests.support.tools import tool

WELCOME = """
Kubernetes {version} is running at {url}. In another terminal:

    export KUBECONFIG={kubeconfig}
    export PATH="{path}:$PATH"
    kubectl create deployment web --image=nginx --replicas=3
    kubetide serve

There are no nodes, so pods stay Pending, and the controllers and the scheduler write events
about them. Logs are in {directory}. Ctrl-C stops the cluster and deletes its data.
"""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting a control plane. The first run downloads it from conda-forge.", flush=True)
    path = f"{Path(sys.executable).parent}:{tool('kubectl').parent}"
    with ControlPlane(controllers=True) as cluster:
        print(WELCOME.format(path=path, **vars(cluster)), flush=True)
        while True:
            cluster.check_alive()
            time.sleep(1)


if __name__ == "__main__":
    try:
        with contextlib.suppress(KeyboardInterrupt):
            main()
    except RuntimeError as error:
        sys.exit(str(error))
