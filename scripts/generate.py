"""Writes the betterproto2 code for protos/ into service/kubetide/api, or into a given folder."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OPTIONS = "client_generation=async,server_generation=async,google_protobuf_descriptors"


def generate(target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir(parents=True)
    protos = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("protos/**/*.proto"))
    # protoc finds the plugin, and the plugin finds ruff, on PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    subprocess.run(
        [
            *(sys.executable, "-m", "grpc_tools.protoc", "--proto_path=protos"),
            f"--python_betterproto2_out={target}",
            *(f"--python_betterproto2_opt={option}" for option in OPTIONS.split(",")),
            *protos,
        ],
        cwd=ROOT,
        env={**os.environ, "PATH": path},
        check=True,
    )


if __name__ == "__main__":
    generate(Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else ROOT / "service/kubetide/api")
