"""Schemas of gradient logs and of the bound that they give."""

from typing import Literal

from pydantic import BaseModel, Field

from models.analyses import LossRange
from models.common import Caution, Input, Label

MAX_STEPS = 10_000_000

Update = Literal["joint", "inner", "outer"]
Summary = Literal["trace", "variances", "covariance"]


class GradientUploadQuery(Input):
    """Each may be in the body instead."""

    supersample: Label | None = None
    run: Label | None = Field(None, description="The id of a single run")
    tasks: int | None = Field(None, description="Required if the experiment is new")
    samples: int | None = Field(None, description="Required if the experiment is new")
    update: Update | None = Field(
        None, description="`joint` (the default), or MAML's `inner` or `outer`"
    )
    dimension: int | None = Field(None, description="Parameters updated; required with `trace`")
    query_samples: int | None = Field(None, description="Per task; required with `outer`")
    inner_steps: int | None = Field(None, description="With `outer`: for each outer step; 1")


class GradientQuery(Input):
    step: int | None = Field(
        None,
        ge=0,
        lt=MAX_STEPS,
        description="End here, with the runs that have every step so far. By default the last",
    )
    points: int = Field(200, ge=1, le=100_000, description="The most points in the curve")
    loss_range: LossRange | None = Field(None, description="[low, high] of the loss, if not [0, 1]")


class GradientExportQuery(Input):
    update: Update | None = Field(None, description="Required if there are several")
    summary: Summary | None = Field(None, description="Required if the runs have several")
    offset: int = Field(0, ge=0, description="Runs to skip, to cut a large export in pieces")
    limit: int | None = Field(None, ge=1, description="Runs to take; by default all")


class GradientPoint(BaseModel):
    step: int = Field(description="The values hold for the weights after this step")
    information: float = Field(description="Half the sum of the terms so far, in nats")
    bound: float


class GradientBound(BaseModel):
    experiment: str
    learner: Literal["joint", "split"]
    bounds_gap: Literal["seen_task_gap", "seen_task_query_gap"] = Field(
        description="Whose absolute value is bounded. Neither is the gap to unseen tasks"
    )
    source: str
    tasks: int
    samples: int
    query_samples: int | None
    loss_range: list[float] | None
    runs: int = Field(description="Runs used")
    runs_left_out: int
    step: int = Field(description="The last step")
    summaries: dict[Update, Summary] = Field(description="The form used for each update")
    information: float | None
    bound: float | None = Field(description="At the last step; null if no bound exists")
    vacuous: bool | None = Field(description="The bound is at least the width of the loss's range")
    not_applicable: str | None = Field(description="Why no bound exists")
    curve: list[GradientPoint] = Field(description="Exact values at evenly spaced steps")
    warnings: list[Caution]
    notes: list[str]


class GradientRun(BaseModel):
    supersample: str
    run: str
    update: Update
    summary: Summary
    dimension: int
    steps: int = Field(description="How many are stored")
    last_step: int


class GradientRunPage(BaseModel):
    items: list[GradientRun] = Field(description="One for each run and update")
    total: int
