"""Schemas of Gibbs models, their predictions and their simulation."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from models.analyses import Interval, LossRange
from models.calculators import LARGEST, Amount, Size, StatedBound
from models.common import Caution, Gaps, Input, Name
from models.experiments import UploadResult

MAX_SWEEP = 200
PROBABILITY_TOLERANCE = 1e-6


def _adds_to_one(probabilities: list[float]) -> list[float]:
    if abs((total := math.fsum(probabilities)) - 1) > PROBABILITY_TOLERANCE:
        raise ValueError(f"probabilities must add up to 1, but these add up to {total:.9g}")
    return probabilities


def _not_tiny(gamma: float) -> float:
    if gamma < 1 / LARGEST:
        raise ValueError(f"must be at least {1 / LARGEST:g}")
    return gamma


Gamma = Annotated[float, Field(gt=0, le=LARGEST), AfterValidator(_not_tiny)]
Number = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]
Law = Annotated[list[Annotated[float, Field(ge=0, le=1)]], AfterValidator(_adds_to_one)]


def _check_shape(nested: list[Any], axes: dict[str, int]) -> None:
    level = [nested]
    for name, size in axes.items():
        if any(len(item) != size for item in level):
            raise ValueError(f"must have shape {list(axes.values())}: {name} has {size} entries")
        level = [inner for item in level for inner in item]


class Setting(Input):
    tasks: Size = Field(description="Training tasks")
    samples: Size = Field(description="Training samples of each task")
    gamma: Gamma = Field(description="Inverse temperature, on the mean train risk over all tasks")


class Sweep(Input):
    over: Literal["tasks", "samples", "gamma"]
    values: list[Gamma] = Field(min_length=1, max_length=MAX_SWEEP)

    @field_validator("values")
    @classmethod
    def _sizes_are_whole(cls, values: list[float], info: ValidationInfo) -> list[float]:
        if info.data.get("over") != "gamma" and any(x % 1 or x > 10**9 for x in values):
            raise ValueError("sizes must be whole numbers from 1 to 10^9")
        return values


class Swept(Setting):
    sweep: Sweep | None = Field(None, description="Also give a curve over one of the three")

    def swept(self) -> list[Self]:
        """This request at each value of the sweep."""
        if self.sweep is None:
            return []
        over, kind = self.sweep.over, float if self.sweep.over == "gamma" else int
        return [self.model_copy(update={over: kind(value)}) for value in self.sweep.values]


class GaussianModel(Setting):
    """Mean estimation with the loss alpha |z - w|^2 + (1 - alpha) |u - w|^2 and a flat prior."""

    dimension: Size
    alpha: float = Field(ge=0, le=1)
    sample_variance: Amount = Field(description="Of each coordinate, within a task")
    task_variance: Amount = Field(description="Of each coordinate of a task's mean")


class GaussianRequest(Swept, GaussianModel):
    task_means: list[list[Number]] | None = Field(
        None, description="[tasks, dimension]: each task's sample mean, to get the posterior"
    )

    @field_validator("task_means")
    @classmethod
    def _one_for_each_task(cls, means: Any, info: ValidationInfo) -> Any:
        if means is not None and info.data.keys() >= {"tasks", "dimension"}:
            _check_shape(means, {axis: info.data[axis] for axis in ("tasks", "dimension")})
        return means


class FiniteModel(Setting):
    task_probs: Law
    data_probs: list[Law] = Field(description="[task][z]")
    prior_u: Law
    prior_w_given_u: list[Law] = Field(description="[u][w]")
    loss: list[list[list[Number]]] = Field(description="[u][w][z]")

    @field_validator("data_probs", "prior_w_given_u")
    @classmethod
    def _a_row_for_each(cls, rows: list[list[float]], info: ValidationInfo) -> list[list[float]]:
        first = "task_probs" if info.field_name == "data_probs" else "prior_u"
        if first in info.data:
            columns = len(rows[0]) if rows else 1
            _check_shape(rows, {first: len(info.data[first]), "the first row": columns})
        return rows

    @field_validator("loss")
    @classmethod
    def _covers_every_value(cls, loss: Any, info: ValidationInfo) -> Any:
        if info.data.keys() >= {"prior_u", "prior_w_given_u", "data_probs"}:
            axes = {"prior_u": len(info.data["prior_u"])}
            for table in ("prior_w_given_u", "data_probs"):
                axes[f"a row of {table}"] = len(info.data[table][0])
            _check_shape(loss, axes)
        return loss


class FiniteRequest(Swept, FiniteModel):
    effort: Literal["quick", "thorough"] = Field(
        "quick", description="`thorough` spends up to 25 times as long on mutual information"
    )


class Assumptions(Input):
    sigma: Amount | None = Field(
        None, description="The loss's sub-Gaussian constant in a task; by default half its range"
    )
    lautum_ratio: Amount = Field(
        0, description="At most lautum / mutual information of `U, W; data | tasks`"
    )


class BoundsRequest(Swept, Assumptions):
    loss_range: LossRange | None = Field(
        None, description="[low, high]. By default [0, 1], or unbounded if `sigma` is given"
    )


class BoundsPoint(BaseModel):
    tasks: int
    samples: int
    gamma: float
    bounds: dict[str, StatedBound]


class FreeBounds(BoundsPoint):
    loss_range: list[float] | None = Field(description="That the bounds assume")
    not_applicable: dict[str, str]


class BoundsAnswer(FreeBounds):
    curve: list[BoundsPoint]


class PredictedPoint(Gaps, BoundsPoint):
    pass


class Information(BaseModel):
    mutual: float | None
    lautum: float | None
    symmetrized: float = Field(description="mutual + lautum")


class Posterior(BaseModel):
    """Gaussian, with independent coordinates. Null where it is improper."""

    mean_u: list[float] | None
    mean_w: list[list[float]] | None
    variance_u: float | None
    variance_w: float | None
    covariance_u_w: float | None
    covariance_w_w: float | None = Field(description="Between two tasks")
    variance_w_given_u: float
    precision_u: float = Field(description="This and the next two fill the precision matrix")
    precision_w: float
    precision_u_w: float


class Prediction(Gaps, FreeBounds):
    id: str
    model: Literal["gaussian", "finite"]
    parameters: dict[str, Any] = Field(description="The request")
    cross: float = Field(description="Risk of a training task's weights on an unseen task")
    k_train: float | None = Field(description="Mean KL(P(W | U, data) || p(W | U)); finite only")
    k_unseen: float | None
    information: dict[str, Information] = Field(description="In nats")
    super_task_information: dict[str, float] = Field(description="Symmetrized, as in Theorem 2")
    left_out: dict[str, str] = Field(description="Why a term has no mutual and lautum part")
    paper: dict[str, float] = Field(description="What the paper's formulas for the gap give")
    posterior: Posterior | None = None
    sweep: Literal["tasks", "samples", "gamma"] | None = Field(description="What `curve` is over")
    curve: list[PredictedPoint]
    notes: list[str]


class SimulationRequest(Input):
    experiment: Name = Field(description="Created if it is new")
    gaussian: GaussianModel | None = None
    finite: FiniteModel | None = None
    supersamples: int = Field(20, ge=1, le=10_000)
    runs: int = Field(30, ge=1, le=10_000, description="Of each supersample")
    seed: int = Field(0, ge=0, le=2**53)
    first_supersample: int = Field(0, ge=0, le=10**9, description="To add to an earlier request")

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if (self.gaussian is None) == (self.finite is None):
            raise ValueError("give exactly one of gaussian and finite")
        return self


class Simulation(UploadResult):
    experiment: str
    prediction: str | None = Field(description="Its id; null if the model is too large for one")
    loss_range: list[float] | None = Field(description="Holds these losses, if [0, 1] does not")
    comparison: str = Field(description="The path that sets prediction and estimates side by side")
    notes: list[str]


class DeclaredQuery(Assumptions):
    gamma: Gamma = Field(description="At which the learner is declared to be Gibbs")


class ImpliedTerm(BaseModel):
    value: float = Field(description="Symmetrized information, in nats")
    formula: str
    interval: Interval | None


class DeclaredGibbs(Gaps, FreeBounds):
    analysis: str
    information: dict[str, ImpliedTerm]
    left_out: dict[str, str] = Field(description="Why each other term does not follow")
    warnings: list[Caution]
    notes: list[str]
