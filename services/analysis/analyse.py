"""Finds the stored analysis of an experiment's present runs, or makes it."""

from models.analyses import Options, Report
from services.analysis.report import compute
from services.analysis.selection import Selection, select
from services.backend import Backend
from services.storage.analyses import find_report, get_report, store_analysis
from services.storage.consistency import on_consistent_runs
from services.storage.runs import select_runs


@on_consistent_runs
def analyse(backend: Backend, name: str, options: Options) -> tuple[Report, bool]:
    """The report, and whether it is new."""
    return report_of(backend, select(select_runs(backend.database, name, options), options))


def report_of(backend: Backend, selection: Selection) -> tuple[Report, bool]:
    if stored := find_report(backend.database, selection.id):
        return stored, False
    analysis = compute(backend, selection)
    if store_analysis(backend.database, analysis):
        return analysis.report, True
    return get_report(backend.database, selection.id), False
