"""Schemas of what says how far a number can be trusted."""

from typing import Literal

from pydantic import BaseModel, Field

from models.analyses import Interval, LossRange, Scope
from models.common import Caution, Input, Label
from models.experiments import SeriesQuery


class Limit(Interval):
    """An estimate with a 95% interval. Unlike the reported bound, it carries no guarantee."""

    value: float


class CurvePoint(BaseModel):
    runs: int = Field(description="Runs in all")
    runs_per_supersample: float = Field(description="Their mean number in one supersample")
    bounds: dict[str, float] = Field(description="Means over random subsets of that many runs")


class Convergence(BaseModel):
    """How an analysis's bounds depend on the number of runs, in the loss's units."""

    analysis: str
    scope: Scope
    limit: dict[str, Limit] = Field(description="Estimates of each bound with unlimited runs")
    limit_not_offered: dict[str, str] = Field(description="Why each other bound has no limit")
    noise_floor: dict[str, float] = Field(description="Each bound with masks shuffled across runs")
    curve: list[CurvePoint] = Field(description="By rising runs; the last point is the report")
    more_runs_help: bool | None = Field(description="Null where that cannot be told")
    more_supersamples_help: bool | None
    advice: str
    notes: list[str] = Field(description="What these numbers do and do not promise")
    share_of_cells: float = Field(description="Of the log's cells, the share that was sampled")
    method_version: int


Term = Literal["difference", "pair", "sides", "quad"]


class InformationQuery(Input):
    supersample: Label | None = Field(
        None, description="In the conditional scope; by default the analysis's first"
    )
    term: Term = Field(
        "difference",
        description="I(D; s), I(pair; s), I(L+; s) + I(L-; s), or I(quad; (t, s))",
    )
    top: int = Field(10, ge=0, le=1000, description="How many of the cells that leak most")
    first_task: int = Field(0, ge=0, description="Where `cells` starts, if it cannot hold all")


class Leak(BaseModel):
    task: int
    sample: int
    information: float
    train: float = Field(description="The cell's train risk")
    test: float


class InformationMap(BaseModel):
    """Where the information is, in nats."""

    analysis: str
    scope: Scope
    supersample: str | None = Field(description="Null where cells are taken over all runs")
    runs: int
    term: str = Field(examples=["I(D; s)"])
    mean: float
    first_task: int
    next_task: int | None = Field(description="The `first_task` of the next rows, if any")
    cells: list[list[float]] = Field(description="[tasks, samples], from `first_task` on")
    per_task: list[float]
    per_sample: list[float]
    top: list[Leak] = Field(description="The cells with most information, largest first")
    notes: list[str]


class CertificateQuery(SeriesQuery):
    supersample: Label = Field(examples=["0"])
    run: Label = Field(description="As the list of the experiment's runs gives it", examples=["0"])
    delta: float = Field(0.05, gt=0, lt=1, description="The chance that the certificate is wrong")
    loss_range: LossRange | None = Field(
        None, description="Given twice, low then high: losses are clipped to it"
    )


class Certificate(BaseModel):
    """An upper confidence bound on one trained model's population meta-risk."""

    experiment: str
    supersample: str
    run: str
    loss: str
    step: int
    loss_range: list[float] | None
    delta: float
    tasks: int = Field(description="Unseen tasks, which are the independent observations")
    test_risk: float = Field(description="Their mean held-out loss")
    upper_bound: float
    binary_kl_bound: float = Field(description="The usual bound, for comparison; never lower")
    share_clipped: float
    statement: str
    assumptions: list[str]
    warnings: list[Caution] = Field(description="Signs that the log breaks the protocol")
