"""Schemas of the bounds that follow from information values which the user supplies."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from models.common import Caution, Input

LARGEST = 1e30  # products of a few such inputs still fit a float

Size = Annotated[int, Field(ge=1, le=10**9)]
Amount = Annotated[float, Field(ge=0, le=LARGEST)]


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Amounts = Annotated[
    list[Amount],
    Field(min_length=1),
    BeforeValidator(_as_list, json_schema_input_type=Amount | list[Amount]),
]


class StatedBound(BaseModel):
    value: float
    bounds_gap: Literal["gap", "seen_task_gap"] = Field(description="Which gap it bounds")
    two_sided: bool = Field(False, description="It bounds that gap's absolute value")
    source: str


class CalculatedBound(StatedBound):
    c: float | None = Field(None, description="The best constant of a fast-rate bound")
    g: float | None = Field(None, description="g(c); null at a train risk of 0")


class CalculatorInput(Input):
    """Information is in nats. Every bound whose inputs are given is computed."""

    tasks: Size | None = None
    samples: Size | None = None
    train_risk: float | None = Field(None, ge=0, le=1)
    sigma: Amount = Field(0.5, description="Sub-Gaussian constant, for `mi_`; 1/2 for [0, 1]")
    cell_information: Amounts | None = Field(
        None, description="I(U, W_i; t_i, s_j | supersample): of each cell, or their mean"
    )
    environment_information: Amount | None = Field(
        None, description="I(U; all masks | supersample)"
    )
    task_information: Amounts | None = Field(
        None, description="I(W_i; its sample masks | supersample, t_i): of each task, or their mean"
    )
    data_information: Amount | None = Field(None, description="I(U, W; data | tasks)")
    meta_information: Amount | None = Field(None, description="I(U; data)")
    adaptation_information: Amount | None = Field(
        None, description="I(W_T; data_T | U, T) on an unseen task T"
    )


class Calculation(BaseModel):
    bounds: dict[str, CalculatedBound]
    not_applicable: dict[str, str] = Field(description="The inputs that each other bound lacks")
    warnings: list[Caution]
