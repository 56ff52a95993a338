"""Fixtures of the client's tests. A module imports those that it uses."""

import os
import uuid

import metabound
import pytest

from tests.support.jobs import SIZE, client_environment, dead_port
from tests.support.server import TOKEN, Server


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    """A client made with no arguments finds a dead port, no token and an empty spool."""
    with dead_port() as url:
        own = client_environment(tmp_path, url)
        for name in os.environ.keys() - own.keys():
            monkeypatch.delenv(name)
        for name, value in own.items():
            monkeypatch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def client(live):
    return metabound.Client(live.url, token=TOKEN)


@pytest.fixture
def declare():
    """Declares one experiment, again and again: by default with no server, and no waiting."""
    name = uuid.uuid4().hex

    def declared(client=None, **changes):
        plan = {"name": name, "supersamples": 2, "runs": 3, "wait": 60 if client else 0.05}
        return metabound.Experiment(**SIZE | plan | changes, client=client)

    return declared
