"""Decides what a comparison is drawn against, and which rows form a curve."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from models.analyses import Report
from models.comparison import Comparison, ComparisonQuery, Estimate, Row
from services.errors import Invalid, listed, shown
from services.information.bounds import BOUNDS

LEADING_BOUNDS = ("ld_sqrt", "ecmi_kl", "fast_rate")  # Wen's square-root, binary-KL and fast-rate
TITLES = {
    "ld_sqrt": "Square-root",
    "ecmi_kl": "Binary-KL",
    "pair_kl": "Binary-KL",
    "fast_rate": "Fast-rate",
}
PAIR_STAND_IN = {"ecmi_kl": "pair_kl"}
MAX_GROUPS = 11  # in a figure
FIELDS = ("tasks", "samples", "step", "experiment")

Value = bool | int | float | str | None


class Layout(NamedTuple):
    x: str
    numeric: bool
    groups: dict[str, list[Row]]  # by title, in order of x where that is a number
    bounds: list[str]


def value_of(row: Row, key: str) -> Value:
    """A size, the step, the name or a tag. `tag:` reaches a tag that is named like a field."""
    return (
        getattr(row, key)
        if key in FIELDS
        else row.tags.get(key, row.tags.get(key.removeprefix("tag:")))
    )


def _number(value: Value) -> float | None:
    """Tags set from a shell or a form are often numbers in quotes."""
    try:
        number = None if value is None or isinstance(value, bool) else float(value)
    except ValueError:
        return None
    return number if number is not None and abs(number) < 1e100 else None


def position(row: Row, layout: Layout) -> float | str:
    value = value_of(row, layout.x)
    return _number(value) or 0.0 if layout.numeric else str(value)


def estimate_of(report: Report, name: str) -> Estimate | None:
    """A risk or gap with its interval, or a bound with its range over supersamples."""
    if bound := report.bounds.get(name):
        value, band = bound.value, bound.spread.model_dump() if bound.spread else {}
    else:
        value = getattr(report.risks, name, getattr(report, name, None))  # type: ignore[assignment]
        band = report.intervals[name].model_dump() if name in report.intervals else {}
    return None if value is None else Estimate(value=value, **band)


def leading_bounds(reports: Sequence[Report]) -> list[str]:
    def shown_for(name: str) -> str:
        return PAIR_STAND_IN.get(name, name) if any(name not in r.bounds for r in reports) else name

    return [n for n in map(shown_for, LEADING_BOUNDS) if any(n in r.bounds for r in reports)]


def chosen_bounds(rows: Sequence[Row], query: ComparisonQuery) -> list[str]:
    names = [bound.name for bound in BOUNDS]
    for name in query.bound:
        if name not in names:
            raise Invalid(f"There is no bound {shown(name)}.", "bound", f"Use {listed(names, 15)}.")
    return list(dict.fromkeys(query.bound)) or leading_bounds(rows)


def _tells_apart(rows: Sequence[Row], *keys: str) -> bool:
    return len({tuple(value_of(row, key) for key in keys) for row in rows}) == len(rows)


def _separating_key(rows: Sequence[Row], x: str) -> str | None:
    if _tells_apart(rows, x):
        return None
    tags = sorted(set.intersection(*(set(row.tags) for row in rows)))
    keys = ["experiment"] if x == "step" else ["tasks", "samples", *tags]
    fitting = [key for key in keys if _tells_apart(rows, x, key)]
    return min(fitting, key=lambda key: len({value_of(row, key) for row in rows}), default=None)


def _default_x(comparison: Comparison, group: str | None) -> str:
    rows = comparison.rows
    for key in ("samples", "tasks", "step"):
        partner = group or _separating_key(rows, key)
        curves = len({value_of(row, partner) for row in rows}) if partner else 1
        if (
            key != group
            and curves < min(len(rows), MAX_GROUPS + 1)
            and _tells_apart(rows, key, partner or key)
        ):
            return key
    swept = (overlay.over for overlay in comparison.overlays if overlay.over and len(rows) < 2)
    return next(
        (key for key in swept if all(value_of(r, key) is not None for r in rows)), "experiment"
    )


def lay_out(comparison: Comparison, query: ComparisonQuery) -> Layout:
    rows, x = comparison.rows, query.x or _default_x(comparison, query.group)
    if lacking := [row.experiment for row in rows if value_of(row, x) is None]:
        fix = f"Set the tag, or use one of {listed(FIELDS)}."
        raise Invalid(f"No tag {shown(x)} on {listed(map(shown, lacking), 3)}.", "x", fix)
    group = query.group or _separating_key(rows, x)
    if query.group and rows and all(value_of(row, query.group) is None for row in rows):
        raise Invalid(f"No experiment here has the tag {shown(query.group)}.", "group")
    numeric = x != "experiment" and all(_number(value_of(row, x)) is not None for row in rows)
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda r: _number(value_of(r, group)) or 0) if group else rows:
        value = value_of(row, group) if group else ""
        title = value if group in (None, "experiment") else f"{group} = {value}"
        groups[f"no {group}" if value is None else str(title)].append(row)
    layout = Layout(x, numeric, groups or {"": []}, chosen_bounds(rows, query))
    for own in groups.values() if numeric else ():
        own.sort(key=lambda row: position(row, layout))
    return layout
