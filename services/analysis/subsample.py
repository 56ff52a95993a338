"""Reads a random part of a log's cells, of bounded size, with all of their runs."""

import numpy as np

from models.analyses import Report
from services.analysis.tally import Counter
from services.arrays import Array
from services.convergence.panels import Panel, Sample
from services.information.bounds import scaled_variance
from services.logs.parts import cell_bytes, decode, is_zero_one, part_spans
from services.storage.database import Database, chunks
from services.storage.runs import RunSet, read_parts, runs_per_read

MOST_CELLS = 2048
MOST_COUNTS = 2**20  # in the cells' tables, which grow with `levels`
MOST_LEVELS = 2**11  # over all cells, where the model's law on them takes a special function
MOST_OBSERVATIONS = 2**21
MOST_FLOAT_OBSERVATIONS = 2**18  # simulating one costs far more
LEAST_CELLS = 16
MOST_SUPERSAMPLES = 32
MOST_PARTS = 8  # a stored part is read whole, however few of its cells are wanted


def read_sample(
    database: Database, runs: RunSet, report: Report, rng: np.random.Generator
) -> Sample:
    counter = Counter.of(runs, report.levels, report.loss_range)
    spans = list(runs.spans.values()) if report.scope == "conditional" else [slice(0, len(runs))]
    groups = len(spans) * report.tasks * report.samples
    weights = np.array([span.stop - span.start for span in spans], float)
    if len(spans) > MOST_SUPERSAMPLES:
        # Evenly spaced runs pick supersamples with a chance in proportion to their weight.
        places = (np.arange(MOST_SUPERSAMPLES) + rng.random()) * len(runs) / MOST_SUPERSAMPLES
        chosen, weights = np.unique(weights.cumsum().searchsorted(places), return_counts=True)
        spans = [spans[index] for index in chosen]

    pool = report.scope == "pooled"
    most = MOST_OBSERVATIONS if counter.whole_counts or pool else MOST_FLOAT_OBSERVATIONS
    width = most // sum(span.stop - span.start for span in spans)
    if not pool:
        width = min(width, min(MOST_CELLS, MOST_COUNTS // counter.shape.rows) // len(spans))
    if counter.shape.levels > 2 and not pool:
        width = min(width, MOST_LEVELS // counter.shape.levels // len(spans))
    width = max(width, -(-LEAST_CELLS // len(spans)))
    parts = part_spans(report.tasks * report.samples)
    most_parts = len(parts) if pool else max(MOST_PARTS // len(spans), 1)
    panels = [
        _read(database, runs, span, counter, _choose_cells(parts, most_parts, width, rng))
        for span in spans
    ]
    if counter.shape.levels == 2 and all(is_zero_one(panel.losses) for panel in panels):
        # Such as errors in percent, which then get the same simulation as errors of 0 and 1.
        panels = [Panel(losses.astype(np.uint8, copy=False), masks) for losses, masks in panels]
    widths = np.array([panel.masks.shape[1] for panel in panels])
    train = np.concatenate([panel.losses[:, 0].mean(axis=1, dtype=float) for panel in panels])
    return Sample(
        panels=panels,
        weights=np.repeat(weights / weights.sum() / widths, widths),
        shape=counter.shape,
        balanced=report.estimator == "balanced",
        pool=pool,
        variance=scaled_variance(train, report.variance_gamma),
        share=int(widths.sum()) / groups,
    )


def _choose_cells(
    parts: list[tuple[int, int]], most_parts: int, width: int, rng: np.random.Generator
) -> dict[int, tuple[int, Array]]:
    """For some parts: their number of cells, and which of those to take."""
    chosen = np.sort(rng.choice(len(parts), min(len(parts), most_parts, width), replace=False))
    cells = {}
    for part in chosen.tolist():
        size = parts[part][1] - parts[part][0]
        cells[part] = size, np.sort(rng.permutation(size)[: width // len(chosen)])
    return cells


def _read(
    database: Database,
    runs: RunSet,
    span: slice,
    counter: Counter,
    cells: dict[int, tuple[int, Array]],
) -> Panel:
    ids, encodings, roles = runs.ids[span], runs.summaries["encoding"][span], counter.shape.roles
    width = sum(len(own) for _, own in cells.values())
    losses = np.empty((len(ids), roles, width), np.uint8 if counter.whole_counts else np.float32)
    masks = np.empty((len(ids), width), np.uint8)
    low, high, _ = counter.scale
    first = 0
    for part, (size, own) in cells.items():
        columns = slice(first, first := first + len(own))
        part_bytes = size * cell_bytes(roles, int(encodings.max()))
        for places in chunks(range(len(ids)), runs_per_read(part_bytes)):
            stored = read_parts(
                database, runs.experiment.id, ids[places].tolist(), part, part_bytes
            )
            if counter.whole_counts:
                # Codes alone are a valid part of 0/1 losses, so many runs decode as one.
                codes = np.frombuffer(b"".join(stored), np.uint8).reshape(-1, size)[:, own]
                bits = decode(codes.tobytes(), 0, roles)[1].reshape(roles, *codes.shape)
                values = bits.swapaxes(0, 1)
            else:
                each = [
                    decode(data, e, roles)
                    for data, e in zip(stored, encodings[places].tolist(), strict=True)
                ]
                codes = np.array([x.take(own) for x, _ in each])
                values = np.array([x.take(own, axis=1) for _, x in each], np.float64)
                values = (values.clip(low, high) - low) / (high - low)
            rows = slice(places[0], places[-1] + 1)
            losses[rows, :, columns], masks[rows, columns] = values, codes >> roles & 3
    return Panel(losses, masks)
