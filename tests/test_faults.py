"""Crashes, full disks, races and replicas, with real server processes on loopback."""

import io
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import numpy as np
import psycopg
import pytest

from tests.conftest import in_process
from tests.support.api import Api, numbers, problem
from tests.support.logs import learner_log, npz, role, take
from tests.support.needs import THOROUGH, needs
from tests.support.postgres import PROGRAMS, private_postgres
from tests.support.server import AUTHORIZATION, Server, wait_until

CAN_MOUNT = sys.platform == "linux" and os.geteuid() == 0 and THOROUGH


def runs_numbered(first, count=1):
    """Their contents follow from their ids, so that stored ones can be checked."""
    logs = [learner_log(run, 1, 1, 12, 20, np.float32) for run in range(first, first + count)]
    joined = {key: np.concatenate([log[key] for log in logs]) for key in logs[0]}
    return joined | {"run": np.arange(first, first + count)}


def stored_runs(api, name):
    """The ids of the stored runs, each checked to be whole and there once."""
    with np.load(io.BytesIO(api.http.get(api.path(name, "/export")).content)) as file:
        log = dict(file)
    ids = [int(run) for run in log["run"]]
    assert len(set(ids)) == len(ids) == api.get(api.path(name))["runs"]
    for index, run in enumerate(ids):
        sent = runs_numbered(run)
        assert all(
            np.array_equal(log[k][index], sent[k][0])
            for k in ("losses", "task_mask", "sample_mask")
        )
    return set(ids)


def own_api(server):
    return Api(
        httpx2.Client(base_url=server.url, headers=AUTHORIZATION, timeout=120, trust_env=False)
    )


def test_kill_9_under_eight_uploaders_loses_no_acknowledged_run(tmp_path, database_url):
    survives_kills(Server(tmp_path, database_url))


@needs(Path("/dev/shm").is_dir(), "/dev/shm")
def test_kill_9_under_a_rollback_journal(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # no disk, like a network's folder
        survives_kills(Server(tmp_path, f"sqlite:///{folder}/a.db"))
        assert Path(folder, "a.db-journal").exists()


def survives_kills(server):
    server.start()
    acknowledged, statuses, done, firsts = (
        set(),
        Counter(),
        threading.Event(),
        itertools.count(0, 2),
    )
    deadline = time.monotonic() + 900

    def uploader():
        api = own_api(server)
        while not done.is_set() and time.monotonic() < deadline:
            first = next(firsts)
            try:
                statuses[status := api.send("a", runs_numbered(first, 2)).status_code] += 1
                acknowledged.update([first, first + 1] * (status == 200))
            except httpx2.TransportError:
                time.sleep(0.2)  # leaves the processors to the restart

    with ThreadPoolExecutor(8) as pool:
        uploaders, rng = [pool.submit(uploader) for _ in range(8)], random.Random(0)
        try:
            for _ in range(50 if THOROUGH else 2):
                before = len(acknowledged)
                wait_until(lambda before=before: len(acknowledged) > before)
                time.sleep(rng.uniform(0, 0.2))
                server.stop(kill=True)
                server.start()
        finally:
            done.set()
        assert not any(each.result() for each in uploaders)
    try:
        stored = stored_runs(Api(server.http), "a")
    finally:
        server.stop()
    print(f"{len(acknowledged)} runs acknowledged, {len(stored)} stored")
    assert statuses.keys() == {200}
    assert acknowledged <= stored
    assert all(run ^ 1 in stored for run in stored)  # an upload is there whole or not at all


@contextmanager
def small_disk(folder, kind="tmpfs"):
    """Yields the file that takes up nearly all of it."""
    folder.mkdir()
    source = ["-o", "size=24m,mode=700", "tmpfs"]
    if kind == "ext4":
        source = ["-o", "loop", image := folder.with_suffix(".img")]
        subprocess.run(["mkfs.ext4", "-q", "-m", "0", image, "24m"], check=True)
    subprocess.run(["mount", "-t", kind, *source, folder], check=True)
    try:
        yield folder.joinpath("ballast")
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def survives_a_full_disk(server, ballast):
    api = Api(server.http)
    api.upload("a", runs_numbered(0, 10))
    ballast.write_bytes(bytes(shutil.disk_usage(ballast.parent).free - 2**19))
    for first in range(10, 1000, 10):
        if not (response := api.send("a", runs_numbered(first, 10))).is_success:
            break
    assert "disk is full" in problem(response, 503)["detail"]
    assert stored_runs(api, "a") == set(range(first))
    ballast.unlink()
    assert api.upload("a", runs_numbered(first, 10))["added"] == 10
    assert stored_runs(api, "a") == set(range(first + 10))


@needs(CAN_MOUNT, "root and TEST_THOROUGH, to mount a small disk")
@pytest.mark.parametrize(("kind", "journal"), [("ext4", "a.db-wal"), ("tmpfs", "a.db-journal")])
def test_a_full_disk_under_sqlite(tmp_path, kind, journal):
    url = f"sqlite:///{tmp_path}/disk/a.db"
    with small_disk(tmp_path / "disk", kind) as ballast, Server(tmp_path, url) as server:
        survives_a_full_disk(server, ballast)
        assert ballast.with_name(journal).exists()


@needs(CAN_MOUNT, "root and TEST_THOROUGH, to mount a small disk")
def test_a_full_disk_under_postgres(tmp_path):
    with private_postgres() as postgres, small_disk(postgres.folder / "disk") as ballast:
        shutil.chown(ballast.parent, "postgres")
        with psycopg.connect(postgres.url, autocommit=True) as admin:
            admin.execute(f"CREATE TABLESPACE small LOCATION '{ballast.parent}'")
            admin.execute("ALTER DATABASE postgres SET default_tablespace = small")
        with Server(tmp_path, postgres.url) as server:
            survives_a_full_disk(server, ballast)


@needs(PROGRAMS, "TEST_POSTGRES_PROGRAMS")
def test_a_postgres_crash_is_a_503_and_heals(tmp_path):
    with private_postgres() as postgres:
        url = postgres.url.replace("postgresql://postgres", "postgres://postgres:hunter%252")
        with Server(tmp_path, url) as server:
            api = Api(server.http)
            api.upload("a", runs_numbered(0, 5))
            postgres.crash()
            try:
                refused = api.send("a", runs_numbered(5))
                assert "cannot be reached" in problem(refused, 503)["detail"]
                assert "retry-after" in refused.headers
                problem(server.http.get("/healthz/ready"), 503)
                assert server.http.get("/healthz").status_code == 200
                failed = server.run("token", "list")
            finally:
                postgres.start()
            api.upload("a", runs_numbered(5))
            assert stored_runs(api, "a") == set(range(6))
    assert "Cannot open the database" in failed.stderr
    assert "hunter" not in failed.stderr + server.log.read_text() + server.greeting


def test_an_analysis_that_races_changes_is_of_one_set_of_runs(tmp_path, database_url):
    """A window of 20 or 21 runs slides on. Each report must be that of one window."""
    log = runs_numbered(0, 80)
    risks = role(log, 1, 1).mean(axis=(1, 2), dtype=float)
    with Server(tmp_path, database_url) as server, ThreadPoolExecutor(1) as pool:
        api, writer = Api(server.http), own_api(server)
        api.upload("a", take(log, slice(20)))

        def slide():
            for run in range(20, 80):
                writer.upload("a", take(log, run))
                writer.http.delete(
                    "/v1/experiments/a/runs", params={"supersample": 0, "run": run - 20}
                )
                time.sleep(0.01)

        sliding, answers = pool.submit(slide), []
        while not sliding.done():
            answers.append(api.ask("a"))
        sliding.result()
        assert {answer.status_code for answer in answers} <= {200, 201, 503}
        reports = [answer.json() for answer in answers if answer.status_code == 201]
        assert len(reports) > 3
        for report in reports[:: len(reports) // 4]:
            size, mean = report["runs"], report["raw_risks"]["test"]
            (start,) = (
                k for k in range(81 - size) if abs(risks[k : k + size].mean() - mean) < 1e-12
            )
            assert report["bounds"] == api.report(take(log, slice(start, start + size)))["bounds"]


def test_200_jobs_through_two_replicas_that_start_together(tmp_path, database_url):
    url = database_url or f"sqlite:///{tmp_path}/shared.db"
    replicas = [Server(tmp_path / "a", url, ["--workers", "2"]), Server(tmp_path / "b", url)]
    for replica in replicas:
        replica.launch()
    try:
        clients = [own_api(replica.wait()) for replica in replicas]

        def job(number):
            own = [3 * (number % 150) + k for k in range(3)]  # 50 repeat runs, to the other replica
            return sum(
                clients[(number // 150 + k) % 2].upload("a", runs_numbered(k))["added"] for k in own
            )

        with ThreadPoolExecutor(200) as pool:
            assert sum(pool.map(job, range(200))) == 450
        assert stored_runs(clients[0], "a") == set(range(450))
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(lambda api: api.ask("a"), clients * 2))
        assert sorted(answer.status_code for answer in answers) == [200, 200, 200, 201]
        assert len({answer.content for answer in answers}) == 1
        counted = 'count{method="POST",route="/v1/experiments/{name}/runs",status="200"} 300.0'
        assert counted in replicas[0].http.get("/metrics").text  # summed over both workers
    finally:
        for replica in replicas:
            replica.stop()


def test_dask_gives_the_same_report_also_when_a_worker_is_killed(tmp_path, database_url):
    from distributed import Client, LocalCluster

    log = learner_log(0, 16, 16, 130, 130, np.float32)
    with in_process(tmp_path, database_url) as api:
        api.upload("a", log)
        expected = [numbers(api.analyse("a", scope=s, levels=3)) for s in ("conditional", "pooled")]
        summed = numbers(api.analyse("a", scope="unconditional"))
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "local_directory": str(tmp_path),
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as dask,
        in_process(tmp_path, database_url, DASK_ADDRESS=cluster.scheduler_address) as api,
        ThreadPoolExecutor(1) as pool,
    ):
        api.upload("b", log)
        assert numbers(api.analyse("b", scope="pooled", levels=3)) == expected[1]
        assert numbers(api.analyse("b", scope="unconditional")) == summed
        victim = next(iter(dask.run(os.getpid).items()))
        asked = pool.submit(api.analyse, "b", scope="conditional", levels=3)
        wait_until(lambda: dask.processing()[victim[0]])
        os.kill(victim[1], 9)
        assert not asked.done()
        assert numbers(asked.result()) == expected[0]


def test_shutdown_lets_a_request_finish(tmp_path):
    with Server(tmp_path) as server:
        body = npz(runs_numbered(0))

        def slowly():
            yield body[:100]
            time.sleep(0.5)
            server.process.terminate()
            time.sleep(0.5)
            yield body[100:]

        assert server.http.post("/v1/experiments/a/runs", content=slowly()).json()["added"] == 1
        assert server.process.wait(30) == 0
