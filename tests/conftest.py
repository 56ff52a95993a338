from contextlib import contextmanager, nullcontext

import hypothesis
import pytest
from fastapi.testclient import TestClient

from app.main import create_app
from app.settings import read_settings
from services.storage.migrate import migrate
from services.warm_up import warm_up
from tests.support.api import Api
from tests.support.server import AUTHORIZATION, POSTGRES_URL, Server, environment, scratch_postgres

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compiled_kernels():
    """Once, so that the servers of later tests find them on disk."""
    warm_up()


@pytest.fixture(params=["sqlite", "postgres"] if POSTGRES_URL else ["sqlite"])
def database_url(request):
    """None stands for the default SQLite file."""
    with scratch_postgres() if request.param == "postgres" else nullcontext() as url:
        yield url


@contextmanager
def in_process(folder, database_url=None, **settings):
    app = create_app(read_settings(environment(folder, database_url, **settings)))
    migrate(database := app.state.metabound.database)
    database.prefer_write_ahead_log()
    with TestClient(app, headers=AUTHORIZATION) as http:
        api = Api(http)
        api.state = app.state.metabound
        yield api


@pytest.fixture
def api(tmp_path, database_url):
    """An empty service, on each database."""
    with in_process(tmp_path, database_url) as api:
        yield api


@pytest.fixture(scope="module")
def shared_api(tmp_path_factory):
    """One SQLite service for a module whose tests do not depend on the database."""
    with in_process(tmp_path_factory.mktemp("data")) as api:
        yield api


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "server") as running:
        yield running
