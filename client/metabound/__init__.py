"""Logs meta-learning runs to a metabound server, and reads its generalization bounds."""

from metabound.client import Client
from metabound.delivery import Pushed
from metabound.errors import MetaboundError, Refused, Unavailable
from metabound.experiment import Experiment
from metabound.protocol import RunId, slurm_shard
from metabound.reports import Comparison, Report
from metabound.run import Run, Task

__all__ = [
    "Client",
    "Comparison",
    "Experiment",
    "MetaboundError",
    "Pushed",
    "Refused",
    "Report",
    "Run",
    "RunId",
    "Task",
    "Unavailable",
    "slurm_shard",
]
