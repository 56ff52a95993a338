"""Installs both distributions, from a wheel and from a git URL, each in a fresh environment."""

import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
LOG = CHECKOUT / "tests" / "data" / "omniglot_fomaml_m16_zero_one.npz"
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@contextmanager
def check_server(command, **options):
    """Starts a server, pastes its curl line, uploads a log and checks the report."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            greeting = ""
            while "curl" not in greeting:
                greeting += (line := server.stdout.readline())
                assert line, greeting
            assert json.loads(output("sh", "-c", f"{line.strip()} -sS"))["items"] == []
            header, url = re.search(r"-H (\S+) (\S+)", line).groups()
            curl = ["curl", "-sS", "--fail-with-body", "-H", header]
            output(*curl, "--data-binary", f"@{LOG}", f"{url}/check/runs")
            report = json.loads(output(*curl, "-d", "{}", f"{url}/check/analyses"))
            expected = json.loads((LOG.parent / "expected.json").read_text())[0]["bounds"]
            assert all(abs(report["bounds"][k]["value"] - v) < 1e-7 for k, v in expected.items())
            assert "check" in output(*curl, url.replace("v1/experiments", "experiments/check"))
            yield greeting
        finally:
            server.terminate()


def installed(folder, requirement):
    output(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin" / "python"
    output(*PIP, "--python", python, "install", "-c", CHECKOUT / "constraints.txt", requirement)
    return folder / "bin"


def check(scratch, server_source, client_source):
    server, client = (
        installed(scratch / "s", server_source),
        installed(scratch / "c", client_source),
    )
    assert not list(scratch.glob("c/lib/*/site-packages/fastapi"))
    environment = {k: v for k, v in os.environ.items() if not k.startswith("METABOUND_")}
    environment |= {
        "METABOUND_DATA_DIR": str(scratch / "data"),
        "METABOUND_SPOOL": str(scratch / "spool"),
    }
    options = {"cwd": scratch, "env": environment}
    with check_server([server / "metabound-server", "serve", "--port", "0"], **options) as greeting:
        environment["METABOUND_URL"] = re.search(r"listening on (\S+)", greeting)[1]
        assert "ld_sqrt" in output(client / "metabound", "report", "check", **options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        output(*PIP, "wheel", "--no-deps", "-w", name, CHECKOUT, CHECKOUT / "client")
        client_wheel, server_wheel = sorted(Path(name).glob("*.whl"))
        check(Path(name), server_wheel, client_wheel)
    with tempfile.TemporaryDirectory() as name:
        git_url = f"git+{CHECKOUT.as_uri()}"
        check(Path(name), git_url, f"{git_url}#subdirectory=client")
    print("Wheels and git URLs install, serve and report.")
