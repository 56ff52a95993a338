"""Writes one loss and step of an experiment as an .npz that uploads again."""

import tempfile
import zipfile
from typing import IO

import numpy as np
from numpy.lib import format as npy

from models.experiments import ExportQuery
from services.errors import Invalid
from services.logs.log import unpack_masks
from services.logs.sides import to_sides
from services.storage.consistency import on_consistent_runs
from services.storage.database import Database
from services.storage.runs import RunSet, read_runs, select_runs

IN_MEMORY_BYTES = 32 * 2**20


@on_consistent_runs
def export_runs(database: Database, name: str, query: ExportQuery) -> IO[bytes]:
    """A temporary file, written a run at a time. The caller closes it."""
    chosen = select_runs(database, name, query)
    if query.offset >= len(chosen):
        raise Invalid(f"offset is past the last of the {len(chosen)} runs.", "offset")
    by_arrival = np.argsort(chosen.ids)[query.offset :]
    chosen = chosen.subset(by_arrival[: query.limit])
    file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
    try:
        _write(database, chosen, file)
    except BaseException:
        file.close()
        raise
    return file


def _write(database: Database, chosen: RunSet, file: IO[bytes]) -> None:
    experiment = chosen.experiment
    tasks, samples = experiment.tasks, experiment.samples
    width = int(chosen.summaries["encoding"].max())
    dtype = np.dtype(f"<f{width}" if width else "u1")
    full = experiment.roles == 4
    shape = (len(chosen), tasks, 2, samples, 2) if full else (len(chosen), tasks, samples, 2)
    coins = int(chosen.summaries["sample_coins"].max())
    mask_shapes = {2 * tasks * samples: (tasks, 2, samples), tasks * samples: (tasks, samples)}
    sample_masks = np.empty((len(chosen), *(mask_shapes | {samples: (samples,)})[coins]), np.uint8)
    task_masks = np.empty((len(chosen), tasks), np.uint8)

    # Floats barely shrink, and deflating them is many times slower than sending them.
    method = zipfile.ZIP_STORED if width else zipfile.ZIP_DEFLATED
    with zipfile.ZipFile(file, "w", method, compresslevel=1) as archive:
        with archive.open("losses.npy" if full else "loss_pairs.npy", "w", force_zip64=True) as out:
            npy.write_array_header_1_0(
                out, {"descr": dtype.str, "fortran_order": False, "shape": shape}
            )
            for index, (losses, masks) in enumerate(read_runs(database, chosen)):
                out.write(to_sides(losses[None].astype(dtype), masks[None]).tobytes())
                task_mask, sample_mask = unpack_masks(masks[None])
                widen = sample_mask.ndim == 3 and sample_masks.ndim == 4
                task_masks[index] = task_mask[0]
                sample_masks[index] = sample_mask[0, :, None] if widen else sample_mask[0]
        others = {
            "task_mask": task_masks,
            "sample_mask": sample_masks,
            "supersample": chosen.supersamples,
            "run": chosen.runs,
            "loss": chosen.loss,
            "step": chosen.step,
            "config": experiment.config,
        }
        for key, value in others.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as out:
                npy.write_array(out, np.asarray(value), allow_pickle=False)
