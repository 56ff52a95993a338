"""The runs and options of an analysis, which together make its id."""

from typing import NamedTuple

import numpy as np

from models.analyses import Options
from services.information.scope import ScopeChoice, choose_scope
from services.keys import digest
from services.storage.runs import RunSet

# Raise it with any change to a report's numbers or warnings, so that stored ones are not reused.
METHOD_VERSION = 1


class Selection(NamedTuple):
    id: str
    options: Options  # with the loss and step filled in
    choice: ScopeChoice
    everything: RunSet
    used: RunSet


def select(runs: RunSet, options: Options) -> Selection:
    options = options.model_copy(update={"loss": runs.loss, "step": runs.step})
    choice = choose_scope(None if options.scope == "auto" else options.scope, runs.run_counts)
    kept = np.flatnonzero(choice.kept.repeat(runs.run_counts))
    experiment = runs.experiment
    # The plan and the count of runs that lack this series both show in the warnings.
    context = METHOD_VERSION, experiment.name, experiment.plan, experiment.runs > len(runs)
    key = digest(
        repr((context, experiment.tasks, experiment.roles)).encode(),
        options.model_dump_json().encode(),
        runs.summaries["digest"].tobytes(),
    )
    used = runs if len(kept) == len(runs) else runs.subset(kept)
    return Selection(key[:12].hex(), options, choice, runs, used)
