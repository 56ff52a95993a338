"""Stored analyses, which never change, and the further results that belong to them."""

from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, exc, func, select

from models.analyses import AnalysisEntry, AnalysisPage, Report, Units
from models.common import Caution, Paging
from models.tables import analyses, analysis_results, experiments
from services.arrays import Array
from services.errors import Gone, NotFound, shown
from services.logs.records import DIGEST_BYTES
from services.storage.database import Database, insert_if_absent
from services.storage.experiments import find
from services.storage.prepared import Prepared
from services.storage.runs import RunsChanged, RunSet, series_runs

_REPORT = Prepared(
    select(analyses.c.report, analyses.c.retractions != experiments.c.retractions)
    .join(experiments)
    .where(analyses.c.id == bindparam("id"))
)


class Analysis(NamedTuple):
    report: Report
    units: Units
    used: RunSet


def _missing(analysis_id: str) -> NotFound:
    fix = "Deleting an experiment deletes its analyses."
    return NotFound(f"There is no analysis {shown(analysis_id)}.", "id", fix)


def store_analysis(database: Database, analysis: Analysis) -> bool:
    """False if another request stored it first."""
    report, units, used = analysis
    row = {
        "id": report.id,
        "experiment_id": used.experiment.id,
        "retractions": used.experiment.retractions,
        "created_at": report.created_at,
        "report": report.model_dump_json(),
        "units": units.model_dump_json(),
        "members": used.summaries["digest"].tobytes(),
    }
    try:
        with database.write() as connection:
            return insert_if_absent(connection, analyses, row)
    except exc.IntegrityError as error:  # the experiment was deleted meanwhile
        raise RunsChanged from error


def _surviving_runs(connection: Connection, report: Report) -> tuple[RunSet, Array]:
    """The series as it is now, and where in it the report's runs are."""
    members = connection.scalar(select(analyses.c.members).filter_by(id=report.id)) or b""
    now = series_runs(connection, find(connection, report.experiment), report.loss, report.step)
    return now, np.flatnonzero(
        np.isin(now.summaries["digest"], np.frombuffer(members, f"V{DIGEST_BYTES}"))
    )


def find_report(database: Database, analysis_id: str) -> Report | None:
    with database.read() as connection:
        if not (rows := _REPORT(connection, id=analysis_id)):
            return None
        text, has_retractions = rows[0]
        report = Report.model_validate_json(text)
        if has_retractions:
            report.retracted_runs = report.runs - len(_surviving_runs(connection, report)[1])
    if report.retracted_runs:
        message = (
            f"{report.retracted_runs} of the {report.runs} runs in this report were retracted "
            "after it was made. Analyse the experiment again for numbers without them."
        )
        report.warnings.insert(0, Caution(code="retracted_runs", message=message, about="protocol"))
    return report


def get_report(database: Database, analysis_id: str) -> Report:
    report = find_report(database, analysis_id)
    if report is None:
        raise _missing(analysis_id)
    return report


def get_units(database: Database, analysis_id: str) -> Units:
    with database.read() as connection:
        text = connection.scalar(select(analyses.c.units).filter_by(id=analysis_id))
    if text is None:
        raise _missing(analysis_id)
    return Units.model_validate_json(text)


def runs_of(database: Database, report: Report) -> RunSet:
    """The runs that a report used, for a result that needs them again."""
    with database.read() as connection:
        now, places = _surviving_runs(connection, report)
    if len(places) < report.runs:
        detail = "This needs the analysis's runs again, and some were retracted."
        raise Gone(detail, "id", "Analyse the experiment again.")
    return now.subset(places)


def list_analyses(database: Database, name: str, paging: Paging) -> AnalysisPage:
    """Newest first."""
    with database.read() as connection:
        own = analyses.c.experiment_id == find(connection, name).id
        page = select(analyses.c.id, analyses.c.created_at).where(own)
        page = page.order_by(analyses.c.created_at.desc()).limit(paging.limit).offset(paging.offset)
        return AnalysisPage(
            items=[AnalysisEntry(**row) for row in connection.execute(page).mappings()],
            total=connection.execute(select(func.count()).where(own)).scalar_one(),
        )


def find_result(database: Database, analysis_id: str, kind: str) -> str | None:
    own = select(analysis_results.c.body).filter_by(analysis_id=analysis_id, kind=kind)
    with database.read() as connection:
        body: str | None = connection.scalar(own)
    return body


def store_result(database: Database, analysis_id: str, kind: str, body: str) -> None:
    row = {"analysis_id": analysis_id, "kind": kind, "body": body}
    try:
        with database.write() as connection:
            insert_if_absent(connection, analysis_results, row)
    except exc.IntegrityError as error:
        raise _missing(analysis_id) from error
