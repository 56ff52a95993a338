"""The means over groups that all bounds are closed from, on losses scaled to [0, 1]."""

from functools import partial
from typing import NamedTuple

import numpy as np

from models.analyses import Options, Scope
from services.analysis.tally import Counter, Tally
from services.arrays import Array
from services.backend import Backend
from services.information.bounds import QUANTITIES
from services.information.evaluate import group_values
from services.information.spreading import CLIPPED, FRACTIONAL, UNCHANGED
from services.storage.runs import RunSet


class Measured(NamedTuple):
    means: Array  # [QUANTITIES]
    supersample_means: Array | None  # [supersamples, QUANTITIES], in the conditional scope
    run_risks: Array  # [runs, roles], plain means
    share_clipped: float
    zero_one: bool


class Measurement:
    """Counting starts when this is made, and `result` waits for it."""

    def __init__(self, backend: Backend, runs: RunSet, options: Options, scope: Scope) -> None:
        self._runs, self._scope = runs, scope
        self._counter = Counter.of(runs, options.levels, options.loss_range)
        balanced = options.estimator == "balanced"
        reduce = partial(group_values, shape=self._counter.shape, balanced=balanced, summed=True)
        self._tally = Tally(backend, runs, self._counter, scope, reduce)

    def result(self) -> Measured:
        runs, conditional = self._runs, self._scope == "conditional"
        cells, roles = runs.experiment.tasks * runs.experiment.samples, runs.experiment.roles
        sums = np.zeros((len(runs.spans) if conditional else 1, len(QUANTITIES)))
        for group, block_sums in self._tally.blocks():
            sums[group] += block_sums
        each = sums / (1 if self._scope == "pooled" else cells)
        run_sums = self._tally.run_sums
        # Such losses are not summed again, and their encoding says whether all are 0 or 1.
        unchanged = self._counter.scale == UNCHANGED
        return Measured(
            means=runs.run_counts / len(runs) @ each if conditional else each[0],
            supersample_means=each if conditional else None,
            run_risks=(runs.summaries["risks"] if unchanged else run_sums / cells)[:, :roles],
            share_clipped=float(run_sums[:, CLIPPED].sum() / (len(runs) * cells * roles)),
            zero_one=self._counter.whole_counts if unchanged else not run_sums[:, FRACTIONAL].any(),
        )
