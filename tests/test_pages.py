"""Sessions and page states, without a browser."""

import os
import re
import subprocess
import sys

import httpx2
import pytest

from app import sessions
from services.storage import tokens
from tests.conftest import in_process
from tests.support.logs import learner_log, load, npz, pair_log, take
from tests.support.needs import needs
from tests.support.server import COMMAND, TOKEN, environment

FILE = {"file": ("mine.npz", npz(learner_log()))}


@pytest.fixture
def site(tmp_path):
    with in_process(tmp_path) as api:
        api.http.headers = {"Accept": "text/html"}
        yield api


def sign_in(site, token=TOKEN):
    """Returns the key that forms carry."""
    return re.search(r"key=(\w+)", site.http.post("/login", data={"token": token}).text)[1]


def test_the_form_signs_in_and_out(site):
    assert site.http.get("/").status_code == 401
    assert site.http.post("/login", data={"token": "wrong"}).status_code == 401
    for back, goes_to in {
        "/gibbs?tasks=3": "/gibbs?tasks=3",
        "//elsewhere.invalid": "/",
        "/\\x": "/",
    }.items():
        answer = site.http.post(
            "/login", data={"token": TOKEN, "back": back}, follow_redirects=False
        )
        assert answer.headers["location"] == goes_to
    cookie = answer.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    assert "No experiments yet" in site.http.get("/").text
    site.http.post(f"/logout?key={sign_in(site)}")
    assert site.http.get("/").status_code == 401


def test_another_site_can_write_nothing_with_the_cookie(site):
    key = sign_in(site)
    assert site.http.post("/upload", files=FILE).status_code == 401
    assert site.http.post("/v1/experiments/a/runs", content=FILE["file"][1]).status_code == 401
    for origin in ("cross-site", "same-site"):
        foreign = {"Sec-Fetch-Site": origin}
        assert site.http.post(f"/upload?key={key}", files=FILE, headers=foreign).status_code == 401
        assert site.http.get("/v1/comparison?experiment=a", headers=foreign).status_code == 401
    assert site.get("/v1/experiments")["total"] == 0
    assert site.http.post(f"/upload?key={key}", files=FILE).url.path == "/experiments/mine"
    assert site.http.delete("/v1/experiments/mine").status_code == 401


def test_a_session_has_its_tokens_scope_and_ends_with_it(site):
    key = sign_in(site, tokens.create_token(site.state.database, "gäst", "read"))
    assert site.http.post(f"/upload?key={key}", files=FILE).status_code == 403
    tokens.revoke_token(site.state.database, "gäst")
    tokens.create_token(site.state.database, "gäst", "write")
    assert site.http.get("/").status_code == 401
    good = sessions.session_for(site.state.owner)
    for bad in (sessions.session_for(site.state.owner, until=1), good.replace(".", ".9", 1)):
        assert site.http.get("/login", params={"session": bad}).status_code == 401


@needs(sys.platform != "win32", "a pseudo-terminal")
def test_the_link_on_a_terminal_signs_in_with_one_click(tmp_path):
    reader, terminal = os.openpty()
    options = {"stdout": terminal, "stderr": subprocess.DEVNULL, "env": environment(tmp_path)}
    with (
        subprocess.Popen([*COMMAND, "serve", "--port", "0"], **options) as server,
        os.fdopen(reader) as lines,
    ):
        os.close(terminal)
        try:
            link = next(line for line in lines if "/login" in line).split()[-1]
            with httpx2.Client(follow_redirects=True, timeout=60, trust_env=False) as browser:
                assert "No experiments yet" in browser.get(link).text
        finally:
            server.terminate()


LOG = learner_log()
STATES = {
    "pairs": ([(pair_log(LOG), {})], "", "pair_kl"),
    "one run": ([(take(LOG, 0), {})], "", "pooled"),
    "unbounded": ([(LOG | {"losses": LOG["losses"] * 3}, {})], "", "set loss_range"),
    "ranged": (
        [(LOG | {"losses": LOG["losses"] * 3}, {})],
        "?loss_range=0&loss_range=3&levels=",
        "clipped to",
    ),
    "half a range": ([(LOG, {})], "?loss_range=&loss_range=3", "at least 2 items"),
    "broken": ([(load("broken/key_reuse"), {})], "?offset=100", "Check the protocol"),
    "withheld": ([(load("broken/same_mask_seed"), {})], "?estimator=plugin", "masks repeat"),
    "zeros": ([(LOG | {"losses": LOG["losses"] * 0}, {})], "", "0.0000"),
    "steps": (
        [(LOG, {"step": 1}), (LOG, {"step": 2}), (LOG, {"loss": "z"})],
        "",
        "Over training steps",
    ),
    "uneven steps": ([(LOG, {"step": 1}), (take(LOG, 0), {"step": 2})], "", "Runs per step"),
}


def test_gradients_have_a_curve_or_a_reason(shared_api):
    log = {"supersample": 0, "run": 0, "tasks": 2, "samples": 3, "dimension": 1, "trace": [1, 1]}
    log |= {"learning_rate": 0.1, "noise": 0.1}
    shared_api.post("/v1/experiments/noisy/gradients", **log, step=2)
    assert "lacks step 0" in shared_api.http.get("/experiments/noisy").text
    shared_api.post("/v1/experiments/noisy/gradients", **log)
    (image,) = re.findall(r'<img src="([^"]*)"', shared_api.http.get("/experiments/noisy").text)
    assert "bound on seen_task_gap" in shared_api.http.get(image.replace("&amp;", "&")).text


@pytest.mark.parametrize("name", STATES)
def test_every_kind_of_experiment_has_its_pages_and_images(shared_api, name):
    uploads, query, expected = STATES[name]
    for log, labels in uploads:
        shared_api.upload(name, log, **labels)
    page = shared_api.http.get(f"/experiments/{name}{query}").text
    assert expected in page
    page += shared_api.http.get(f"/compare?experiment={name}&{query[1:]}").text
    for link in re.findall(r'(?:src|href)="(/(?:v1|analyses|compare)[^"]*)"', page):
        assert shared_api.http.get(link.replace("&amp;", "&")).status_code == 200, link
