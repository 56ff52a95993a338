"""Short forms of the calls that most tests make."""

import uuid
from urllib.parse import quote

from tests.support.logs import npz


class Api:
    def __init__(self, http):
        self.http = http

    @staticmethod
    def path(name, rest=""):
        return f"/v1/experiments/{quote(name, safe='')}{rest}"

    def send(self, name, log, **query):
        body = log if isinstance(log, bytes | str) else npz(log)
        return self.http.post(self.path(name, "/runs"), content=body, params=query)

    def upload(self, name, log, **query):
        return ok(self.send(name, log, **query))

    def ask(self, name, **options):
        return self.http.post(self.path(name, "/analyses"), json=options)

    def analyse(self, name, **options):
        return ok(self.ask(name, **options))

    def report(self, log, **options):
        """Of a new experiment that holds only this log."""
        name = uuid.uuid4().hex
        self.upload(name, log)
        return self.analyse(name, **options)

    def get(self, path, **query):
        return ok(self.http.get(path, params=query))

    def post(self, path, **body):
        return ok(self.http.post(path, json=body))

    def patch(self, name, **body):
        return ok(self.http.patch(self.path(name), json=body))


def ok(response):
    assert response.is_success, response.text
    return response.json()


def problem(response, status, field=None):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert len(response.content) < 1000
    document = response.json()
    assert field in (None, document.get("field")), document
    return document


def numbers(report):
    """A report less what names it."""
    return {k: v for k, v in report.items() if k not in ("id", "experiment", "created_at")}


def bound_values(report):
    return {name: bound["value"] for name, bound in report["bounds"].items()}


def codes(report, about=None):
    return [w["code"] for w in report["warnings"] if about in (None, w["about"])]
