"""Differences in test risk and gap between experiments, with intervals."""

from collections.abc import Sequence

import numpy as np

from models.analyses import Report, Units
from models.comparison import Difference, Estimate
from services.arrays import Array
from services.comparison.fairness import setting
from services.statistics.intervals import half_width, is_constant, variance_of_mean
from services.storage.analyses import get_units
from services.storage.database import Database

Sample = tuple[Array, Array]  # values [test and gap, units], and the units' weights


def differences(database: Database, reports: Sequence[Report]) -> list[Difference]:
    """Each report against the first, unless it is about another loss."""
    if len(reports) < 2:
        return []
    base, *others = reports
    base_units = get_units(database, base.id)
    return [
        _difference(report, get_units(database, report.id), base, base_units)
        for report in others
        if all(setting(report, name) == setting(base, name) for name in ("loss", "loss_range"))
    ]


def _sample(units: Units) -> Sample:
    columns = units.run_values or units.values
    values = np.array([columns["test"], columns["gap"]])
    return values, np.ones(values.shape[1]) if units.run_values else np.array(units.runs, float)


def _half_widths(samples: list[Sample]) -> list[float | None]:
    """Welch's interval for a sum of independent means; Student's if there is one."""
    counts = np.array([len(weights) for _, weights in samples])
    if counts.min() < 2:
        return [None, None]
    variances = np.array([variance_of_mean(*sample) for sample in samples]).T
    constant = np.all([is_constant(values) for values, _ in samples], axis=0)
    return [
        None if still or not own.any()
        else float(half_width(own.sum(), 1 / (np.square(own / own.sum()) / (counts - 1)).sum()))
        for own, still in zip(variances, constant, strict=True)
    ]  # fmt: skip


def _difference(report: Report, units: Units, base: Report, base_units: Units) -> Difference:
    (values, weights), (base_values, _) = samples = [_sample(units), _sample(base_units)]
    paired = (units.supersample, units.masks) == (base_units.supersample, base_units.masks)
    paired &= values.shape == base_values.shape
    widths = _half_widths([(values - base_values, weights)] if paired else samples)
    meaning = "Given the supersamples." if units.run_values else "Across supersamples."
    if bool(units.run_values) != bool(base_units.run_values):
        widths, meaning = [None, None], "No interval: one of the two has a single supersample."
    elif None in widths:
        meaning += " Too few units, or none that vary, leave an interval out."
    test, gap = (
        Estimate(value=x) if width is None else Estimate(value=x, low=x - width, high=x + width)
        for x, width in zip(
            (report.risks.test - base.risks.test, report.gap - base.gap), widths, strict=True
        )
    )
    return Difference(
        experiment=report.experiment, analysis=report.id, baseline=base.experiment,
        paired=paired, test=test, gap=gap, meaning=meaning,
    )  # fmt: skip
