"""Replays the Dockerfile's steps with no Docker engine, as its unprivileged user.

Run as root, from the checkout. The image's folders go under a scratch folder, the system's
Python stands in for the base image, and the server listens on a free loopback port.
"""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from string import Template

from check_install import check_server

STEPS = [
    line.split(maxsplit=1)
    for line in Path("Dockerfile").read_text().replace("\\\n", " ").splitlines()
    if line.strip() and not line.startswith("#")
]
UID = int(dict(STEPS)["USER"].split(":")[0])
assert UID != 0
AS_USER = {"user": UID, "group": UID, "extra_groups": []}


def replay(root, port):
    inherited = {k: v for k, v in os.environ.items() if k.startswith(("PIP_", "SSL_"))}
    folder, kept = root, {}
    for instruction, text in STEPS:
        text = re.sub(r"(?<![\w/])/(?=src\b|opt/metabound|data\b)", f"{root}/", text)
        text = text.replace("8000", str(port)).replace("0.0.0.0", "127.0.0.1")
        if instruction == "FROM":
            shutil.rmtree(root / "src", ignore_errors=True)  # a later stage has no sources
            folder, environment = root, inherited | {"PATH": "/usr/bin:/bin", "HOME": str(root)}
        elif instruction in ("ENV", "ARG"):
            words = shlex.split(Template(text).substitute(environment))
            environment |= dict(word.split("=", 1) for word in words)
        elif instruction == "WORKDIR":
            subprocess.run(["mkdir", "-p", folder := Path(text)], check=True, **AS_USER)
        elif instruction == "COPY" and not text.startswith("--from"):
            subprocess.run(["cp", "-r", *text.split()[:-1], folder / text.split()[-1]], check=True)
            subprocess.run(["chown", "-R", f"{UID}:{UID}", folder], check=True)
        elif instruction == "RUN":
            subprocess.run(text, shell=True, check=True, cwd=folder, env=environment, **AS_USER)
        elif instruction in ("CMD", "HEALTHCHECK"):
            kept[instruction] = json.loads(text[text.index("[") :])

    # In the image, root owns the installation.
    subprocess.run(["chown", "-R", "0:0", root / "opt"], check=True)
    assert list(root.glob("opt/metabound/lib/*/site-packages/app/__pycache__/main.*.pyc"))
    options = {"cwd": folder, "env": environment, **AS_USER}
    with check_server(kept["CMD"], **options) as greeting:
        assert "docker exec" in greeting
        subprocess.run(kept["HEALTHCHECK"], check=True, **options)
    assert subprocess.run(kept["HEALTHCHECK"], capture_output=True, **options).returncode == 1
    assert {"metabound.db", "token"} <= {path.name for path in (root / "data").iterdir()}


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as scratch:
        os.chown(scratch, UID, UID)
        replay(Path(scratch), free_port)
    print("The Dockerfile's steps install and serve.")
