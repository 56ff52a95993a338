"""Schemas of an analysis: its options and its report."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from models.common import Caution, Gaps, Risks
from models.experiments import SeriesQuery

MAX_LOSS = 1e100  # its square still fits a float

Scope = Literal["conditional", "unconditional", "pooled"]
Estimator = Literal["balanced", "plugin"]
Loss = Annotated[float, Field(ge=-MAX_LOSS, le=MAX_LOSS)]


def _ordered(ends: list[float]) -> list[float]:
    if ends[1] - ends[0] < 1 / MAX_LOSS:
        raise ValueError("must be [low, high] with low below high")
    return ends


LossRange = Annotated[list[Loss], Field(min_length=2, max_length=2), AfterValidator(_ordered)]


class Options(SeriesQuery):
    scope: Literal["auto"] | Scope = Field("auto", description="Which observations share a group")
    estimator: Estimator = Field("balanced", description="`plugin` reproduces published code")
    levels: int = Field(2, ge=2, le=16, description="Points of [0, 1] that a loss is spread over")
    loss_range: LossRange | None = Field(
        None, description="[low, high]: losses are clipped to it. Needed outside [0, 1]"
    )
    variance_gamma: float = Field(0.9, gt=1e-6, lt=1, description="Of the `variance` bound")


class Interval(BaseModel):
    low: float
    high: float


class Spread(Interval):
    """The bound's least and greatest value on one supersample. Not a confidence interval."""

    deviation: float


class BoundValue(BaseModel):
    value: float
    source: str
    vacuous: bool = Field(description="The train risk plus the bound reaches the top of the range")
    two_sided: bool = Field(description="It bounds |gap|, not only the gap")
    information: float | None = Field(None, description="The mean information used, in nats")
    c: float | None = Field(None, description="The best constant of a fast-rate bound")
    g: float | None = Field(None, description="g(c); null at a train risk of 0")
    spread: Spread | None = None


class Uncertainty(BaseModel):
    confidence: float = 0.95
    across: Literal["supersamples", "runs"] | None = Field(description="The independent unit")
    meaning: str
    not_available: dict[str, str] = Field(description="Why an interval or the spread is missing")


class Report(Gaps):
    id: str
    experiment: str
    scope: Scope
    scope_reason: str
    estimator: Estimator
    loss: str
    step: int
    levels: int
    loss_range: list[float] | None
    variance_gamma: float
    runs: int = Field(description="Runs used")
    runs_left_out: int
    supersamples: int
    supersamples_left_out: list[str]
    tasks: int
    samples: int
    raw_risks: Risks = Field(description="Plain averages, unweighted and unclipped")
    share_clipped: float
    intervals: dict[str, Interval] = Field(description="For each risk and gap")
    uncertainty: Uncertainty
    information: dict[str, float] = Field(description="Means over groups, in nats")
    bounds: dict[str, BoundValue]
    not_applicable: dict[str, str] = Field(description="Why each other bound does not apply")
    warnings: list[Caution]
    notes: list[str] = Field(description="What these numbers do and do not promise")
    retracted_runs: int = Field(0, description="Runs it used that have since been retracted")
    method_version: int
    created_at: datetime


class Units(BaseModel):
    """A report's values for each supersample, as columns."""

    supersample: list[str]
    runs: list[int]
    masks: list[str] = Field(description="A digest, equal where experiments share their masks")
    values: dict[str, list[float]] = Field(description="Risks and gaps")
    bounds: dict[str, list[float]] = Field(description="Only in the conditional scope")
    run_values: dict[str, list[float]] = Field(
        description="With one supersample: `test` and `gap` of each independent run"
    )


class Methods(BaseModel):
    text: str
    references: list[str]


class AnalysisEntry(BaseModel):
    id: str
    created_at: datetime


class AnalysisPage(BaseModel):
    items: list[AnalysisEntry]
    total: int
