"""Seeded fuzzing of a real server, under a cap on its memory and on each request's time."""

import io
import json
import random
import subprocess
import sys
import zipfile
from collections import Counter

import numpy as np
import pytest

from tests.support.api import Api
from tests.support.logs import as_frame, as_lists, learner_log, npz, pair_log
from tests.support.needs import THOROUGH
from tests.support.server import TOKEN, Server

MEMORY_CAP = 3 * 2**30
SECONDS = 30
LOG = learner_log(runs=2, tasks=2, samples=3, dtype=np.float32)
GRADIENTS = {
    "trace": np.ones((2, 3)), "learning_rate": 0.1, "noise": 0.1, "dimension": 4, "tasks": 2,
    "samples": 3, "supersample": 0, "run": [0, 1],
}  # fmt: skip
WORDS = [
    b"", b"\0", b"-1", b"1e999", b"nan", b"null", b"true", b"9" * 30, b'"', b",", b";", b"\n",
    b"\r", b"[", b"[]", b"{}", b"\xff", b"\\ud800", b"\xff\xff\xff\x7f", b"O", b"U0", b"(",
    b"0.5", b"#",
]  # fmt: skip


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("fuzz")) as server:
        if sys.platform == "linux":
            import resource

            resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        server.http.timeout = SECONDS
        yield server
    errors = [line for line in server.log.read_text().splitlines() if '"level": "ERROR"' in line]
    assert not errors, json.loads(errors[0]).get("exc_info", errors[0])[-1500:]


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, word = (
            rng.randrange(len(data) + 1),
            rng.choice([*WORDS, rng.randbytes(1), rng.randbytes(1)]),
        )
        data[at : at + rng.choice([0, 1, len(word), len(word), rng.randrange(40)])] = word
    return bytes(data)


def with_a_mutated_member(rng, data):
    """With true checksums, so that the damage gets past the zip layer."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(buffer, "w") as target:
        chosen = rng.choice(source.namelist())
        for name in source.namelist():
            target.writestr(
                name, mutated(rng, source.read(name)) if name == chosen else source.read(name)
            )
    return buffer.getvalue()


SEEDS = {
    "npz": ("runs", npz(LOG, config='{"a": 1}', loss="x"), mutated),
    "npz member": ("runs", npz(LOG, config='{"a": 1}', loss="x", step=1), with_a_mutated_member),
    "json": ("runs", json.dumps(as_lists(pair_log(LOG)) | {"config": {"a": 1}}).encode(), mutated),
    "csv": ("runs", as_frame(LOG).assign(step=1).to_csv().encode(), mutated),
    "parquet": ("runs", as_frame(LOG).astype({"run": str}).to_parquet(compression=None), mutated),
    "gradient member": ("gradients", npz(GRADIENTS), with_a_mutated_member),
    "gradient json": ("gradients", json.dumps(as_lists(GRADIENTS)).encode(), mutated),
}


@pytest.mark.parametrize("kind", SEEDS)
def test_damaged_uploads_are_read_or_refused(capped, kind):
    (target, seed, mutate), rng, statuses = SEEDS[kind], random.Random(0), Counter()
    for trial in range(3000 if THOROUGH else 120):
        path = f"/v1/experiments/{kind}-{trial}"
        answer = capped.http.post(f"{path}/{target}", content=mutate(rng, seed) if trial else seed)
        assert answer.status_code in (200, 409, 413, 422) and len(answer.content) < 2000, trial
        statuses[answer.status_code] += 1
        if answer.is_success:
            result = (
                capped.http.post(f"{path}/analyses")
                if target == "runs"
                else capped.http.get(f"{path}/{target}")
            )
            assert result.status_code < 500, trial
    assert statuses[200] and statuses[422]


def test_schemathesis_finds_no_server_error(capped, tmp_path):
    api = Api(capped.http)
    api.upload("my-learner", learner_log())
    known = {
        "path.name": "my-learner",
        "path.id": api.analyse("my-learner")["id"],
        "query.experiment": "my-learner",
    }
    (tmp_path / "known.toml").write_text(
        "[parameters]\n" + "".join(f'"{k}" = "{v}"\n' for k, v in known.items())
    )
    (tmp_path / "free.toml").write_text("")
    for config in ("known.toml", "free.toml"):
        finished = subprocess.run(
            [
                sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()",
                "--config-file", config, "run", f"{capped.url}/openapi.json", "--seed", "1",
                "--header", f"Authorization: Bearer {TOKEN}", "--request-timeout", str(SECONDS),
                "--checks", "not_a_server_error,status_code_conformance,content_type_conformance,"
                "response_schema_conformance",
                "--phases", "examples,coverage,fuzzing" if THOROUGH else "examples,fuzzing",
                "--max-examples", "50" if THOROUGH else "3",
                "--exclude-operation-id", "delete_experiment" if config == "known.toml" else "none",
            ],
            cwd=tmp_path, capture_output=True, text=True, timeout=1500,
        )  # fmt: skip
        assert finished.returncode == 0, finished.stdout[-6000:]
