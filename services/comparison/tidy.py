"""A comparison as tidy CSV: one number a line."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any

from models.analyses import Units
from models.comparison import Comparison, Estimate, Row
from services.comparison.layout import estimate_of

COLUMNS = (
    "experiment", "analysis", "tasks", "samples", "loss", "loss_low", "loss_high", "step", "scope",
    "estimator", "levels", "supersample", "runs", "kind", "quantity", "value", "low", "high",
    "marks",
)  # fmt: skip


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def _lines(row: Row, units: Units) -> Iterator[dict[str, Any]]:
    low, high = row.loss_range or (None, None)
    shared = {key: getattr(row, key) for key in COLUMNS if key in Row.model_fields}
    shared |= {
        "analysis": row.id,
        "loss_low": low,
        "loss_high": high,
        "marks": "; ".join(row.marks),
    }
    shared |= {f"tag:{key}": value for key, value in row.tags.items()}

    def line(kind: str, name: str, estimate: Estimate | None) -> dict[str, Any]:
        return shared | {"kind": kind, "quantity": name} | dict(estimate or {})

    yield from (line("measured", name, estimate_of(row, name)) for name in units.values)
    yield from (line("bound", name, estimate_of(row, name)) for name in row.bounds)
    yield from (line("limit", name, limit) for name, limit in (row.limit or {}).items())
    for kind, columns in (("measured", units.values), ("bound", units.bounds)):
        for name, values in columns.items():
            for supersample, runs, value in zip(units.supersample, units.runs, values, strict=True):
                yield line(kind, name, None) | {
                    "supersample": supersample,
                    "runs": runs,
                    "value": value,
                }


def tidy_csv(comparison: Comparison, units: Sequence[Units]) -> bytes:
    tags = sorted({f"tag:{key}" for row in comparison.rows for key in row.tags})
    gamma = ["gamma"] * any(overlay.kind == "prediction" for overlay in comparison.overlays)
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, [*COLUMNS, *gamma, *tags])
    writer.writeheader()
    for row, own in zip(comparison.rows, units, strict=True):
        writer.writerows({k: _as_text(v) for k, v in line.items()} for line in _lines(row, own))
    for overlay in comparison.overlays:
        source = {"experiment": _as_text(overlay.source), "kind": overlay.kind}
        writer.writerows(
            source | point.at | {"quantity": name, "value": value}
            for point in overlay.curve or filter(None, [overlay.point])
            for name, value in point.values.items()
        )
    text = buffer.getvalue()
    return text.encode("ascii" if text.isascii() else "utf-8-sig")  # Excel needs the mark
