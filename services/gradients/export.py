"""Writes an experiment's gradients as an .npz that uploads again."""

import tempfile
import zipfile
from contextlib import ExitStack
from typing import IO

import numpy as np
from numpy.lib import format as npy

from models.gradients import GradientExportQuery
from services.errors import Invalid, listed
from services.export import IN_MEMORY_BYTES
from services.gradients.log import NOISE, RATE, VALUES
from services.storage.consistency import on_consistent_runs
from services.storage.database import Database
from services.storage.experiments import ExperimentRow
from services.storage.gradients import Series, read_steps, stored_series


@on_consistent_runs
def export_gradients(database: Database, name: str, query: GradientExportQuery) -> IO[bytes]:
    """A temporary file, written a block at a time. The caller closes it."""
    experiment, chosen = stored_series(database, name)
    for field in ("update", "summary"):
        present = sorted({getattr(each.form, field) for each in chosen})
        wanted = getattr(query, field) or (present[0] if len(present) == 1 else None)
        if wanted not in present:
            raise Invalid(f"{field} must be one of {listed(present)}.", field)
        chosen = [each for each in chosen if getattr(each.form, field) == wanted]
    if query.offset >= len(chosen):
        raise Invalid(f"offset is past the last of the {len(chosen)} runs.", "offset")
    with ExitStack() as unless_finished:
        file = unless_finished.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES))
        _write(database, experiment, chosen[query.offset :][: query.limit], file)
        unless_finished.pop_all()
    return file


def _write(
    database: Database, experiment: ExperimentRow, chosen: list[Series], file: IO[bytes]
) -> None:
    form = chosen[0].form
    stretches = [(each, span) for each in chosen for span in each.spans]
    lengths = [len(span) for _, span in stretches]
    rates, noises = [], []
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open(f"{form.summary}.npy", "w", force_zip64=True) as out:
            header = {"descr": "<f8", "fortran_order": False, "shape": (sum(lengths), *form.shape)}
            npy.write_array_header_1_0(out, header)
            for each, span in stretches:
                for _, rows in read_steps(database, [each], span):
                    out.write(rows[:, VALUES].tobytes())
                    rates.append(rows[:, RATE].copy())
                    noises.append(rows[:, NOISE].copy())
        others = {
            "learning_rate": np.concatenate(rates),
            "noise": np.concatenate(noises),
            "step": np.concatenate([np.arange(span.start, span.stop) for _, span in stretches]),
            "lengths": lengths,
            "supersample": [each.supersample for each, _ in stretches],
            "run": [each.run for each, _ in stretches],
            "tasks": experiment.tasks,
            "samples": experiment.samples,
            "config": experiment.config,
            **form._asdict(),
        }
        for key, value in others.items():
            if value is not None and key != "summary":
                with archive.open(f"{key}.npy", "w", force_zip64=True) as out:
                    npy.write_array(out, np.asarray(value), allow_pickle=False)
