"""Moves runs from a spool to the server, so that one bad run holds up no other."""

import json
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from metabound import gradients
from metabound.arrays import Array, npz
from metabound.connection import experiment_path
from metabound.errors import MetaboundError, Refused, ServerFailed, Unavailable, logger
from metabound.protocol import RunId
from metabound.spool import Spool

BATCH_BYTES = 8 * 2**20
BATCH_RUNS = 200
# These blame what was sent. Any other refusal blames the token or the URL, so the run waits on.
BAD_RUN = (400, 409, 413, 422)

Call = Callable[..., dict[str, Any]]
Loaded = tuple[RunId, dict[str, Array]]


@dataclass
class Pushed:
    """What a push did, and what it left in the spool."""

    sent: int = 0
    waiting: int = 0
    refused: dict[Path, str] = field(default_factory=dict)
    """Each refused run's file, and the server's reason."""
    error: MetaboundError | None = None
    """Why runs are still waiting."""


@dataclass
class Delivered:
    """What became of one batch. Its other runs were refused, or another job sent them."""

    sent: int = 0
    failed: dict[RunId, ServerFailed] = field(default_factory=dict)  # these stay waiting


def batches(spool: Spool, runs: Iterable[RunId]) -> Iterator[list[RunId]]:
    batch: list[RunId] = []
    size = 0
    for run in sorted(runs):
        batch.append(run)
        with suppress(FileNotFoundError):
            size += spool.path("waiting", run).stat().st_size
        if size >= BATCH_BYTES or len(batch) == BATCH_RUNS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def deliver(call: Call, spool: Spool, runs: Sequence[RunId]) -> Delivered:
    """Marks each run as sent or refused, unless the server fails on it. Safe to repeat."""
    loaded, delivered = [], Delivered()
    for run in runs:
        try:
            loaded.append((run, spool.load(run)))
        except FileNotFoundError:
            continue  # another job was first
        except (zipfile.BadZipFile, EOFError, ValueError) as error:
            spool.mark_refused(run, f"The file is damaged: {error}")
    if loaded:
        _settle(call, spool, loaded, delivered)
    return delivered


def _settle(call: Call, spool: Spool, loaded: list[Loaded], delivered: Delivered) -> None:
    try:
        _upload(call, spool, loaded)
        # Before the markers, so that a job killed here still has a run that will set the labels.
        label(call, spool)
    except (Refused, ServerFailed) as error:
        if isinstance(error, Refused) and error.status not in BAD_RUN:
            raise
        if half := len(loaded) // 2:
            # An upload is all or nothing, so halve it until the bad runs stand alone.
            _settle(call, spool, loaded[:half], delivered)
            _settle(call, spool, loaded[half:], delivered)
        elif isinstance(error, Refused):
            spool.mark_refused(loaded[0][0], str(error))
        else:
            delivered.failed[loaded[0][0]] = error
        return
    for run, _ in loaded:
        spool.mark_sent(run)
    delivered.sent += len(loaded)


def _upload(call: Call, spool: Spool, loaded: list[Loaded]) -> None:
    design = spool.design

    def post(path: str, count: int, **fields: Any) -> None:
        body = npz(config=json.dumps(design.config), **fields)
        answer = call("POST", experiment_path(design.name, path), data=body)
        # The local copy is about to go, and any web server can answer 200.
        if answer.get("added", 0) + answer.get("unchanged", 0) != count:
            raise Unavailable("The server did not confirm the upload. Check METABOUND_URL.")

    shared = {
        "supersample": [run.supersample for run, _ in loaded],
        "run": [run.run for run, _ in loaded],
        "task_mask": [arrays["task_mask"] for _, arrays in loaded],
        "sample_mask": [arrays["sample_mask"] for _, arrays in loaded],
    }

    def post_losses(place: int) -> None:
        loss, step = design.series[place]
        losses = np.stack([arrays["losses"][place] for _, arrays in loaded])
        post("/runs", len(loaded), losses=losses, loss=loss, step=step, **shared)

    # The server refuses where a run diverged. Told of that first, it keeps no part of the run.
    for _, arrays in loaded:
        for place, losses in enumerate(arrays["losses"]):
            if not np.isfinite(losses).all():
                post_losses(place)
    # Then gradients, so a run that has all its losses on the server has everything.
    sizes = {"tasks": design.tasks, "samples": design.samples}
    for run, arrays in loaded:
        for fields in gradients.uploads(arrays, BATCH_BYTES):
            post("/gradients", 1, **run._asdict(), **sizes, **fields)
    for place in range(len(design.series)):
        post_losses(place)


def label(call: Call, spool: Spool) -> None:
    try:
        call("PATCH", experiment_path(spool.design.name), json=spool.design.labels)
    except Refused as error:
        if error.status not in BAD_RUN:
            raise
        logger.warning("metabound: %r has no tags or plan. %s", spool.design.name, error)


def warn_of_refusals(refused: dict[Path, str]) -> None:
    for path, reason in refused.items():
        logger.warning("metabound: a run was refused, and is kept as %s. %s", path, reason)
