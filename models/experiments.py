"""Schemas of experiments, runs and uploads."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, StrictBool, StrictFloat, StrictInt, model_validator

from models.common import Input, Label, Paging, Risks, Step, Text

MAX_TAGS = 100
MAX_PLANNED_RUNS = 1_000_000

TagValue = StrictBool | Annotated[StrictInt, Field(ge=-(2**63), le=2**63)] | StrictFloat | Text


class Plan(Input):
    """The runs that should arrive: ids 0, 1, ... of each kind."""

    supersamples: int = Field(ge=1)
    runs: int = Field(ge=1, description="Runs of each supersample")

    @model_validator(mode="after")
    def _limited(self) -> Self:
        if self.supersamples * self.runs > MAX_PLANNED_RUNS:
            raise ValueError(f"a plan holds at most {MAX_PLANNED_RUNS:,} runs")
        return self


class ExperimentPatch(Input):
    tags: dict[Text, TagValue | None] = Field(
        default_factory=dict,
        max_length=MAX_TAGS,
        description="Merged into the tags; null removes one",
        examples=[{"learner": "fomaml", "inner_steps": 5}],
    )
    plan: Plan | None = Field(None, description="Replaces the plan; null removes it")


class ExperimentQuery(Paging):
    tag: list[Annotated[str, Field(max_length=401, pattern=r"^[^\x00]*$")]] = Field(
        default_factory=list,
        max_length=20,
        description="`key=value`, `key:value` or `key`; repeat it to require several",
    )
    search: Text | None = Field(None, description="Part of the name")


class Series(BaseModel):
    loss: str
    step: int
    runs: int


class Experiment(BaseModel):
    name: str
    tasks: int
    samples: int
    layout: Literal["full", "pair"] | None = Field(description="Null until losses are uploaded")
    runs: int
    tags: dict[str, bool | int | float | str]
    config: dict[str, Any]
    plan: Plan | None
    created_at: datetime


class ExperimentDetail(Experiment):
    supersamples: int
    series: list[Series] = Field(description="The runs that have each loss name and step")


class ExperimentPage(BaseModel):
    items: list[Experiment]
    total: int


class UploadQuery(Input):
    supersample: Label | None = Field(None, description="For a file that does not hold it")
    run: Label | None = Field(None, description="The id of a single run")
    loss: Label | None = Field(None, description="The loss's name; `loss` by default")
    step: Step | None = Field(None, description="The training step; 0 by default")


class UploadResult(BaseModel):
    added: int = Field(examples=[120])
    unchanged: int = Field(examples=[0])
    runs: int = Field(description="The experiment's total", examples=[120])


class SeriesQuery(Input):
    loss: Label | None = Field(None, description="Required if there are several loss names")
    step: Step | None = Field(None, description="By default the last, if all runs have it")


class ExportQuery(SeriesQuery):
    offset: int = Field(0, ge=0, description="Runs to skip, to cut a large export in pieces")
    limit: int | None = Field(None, ge=1, description="Runs to take; by default all")


class RunId(Input):
    supersample: Label
    run: Label


class RunLosses(BaseModel):
    loss: str
    step: int
    raw_risks: Risks


class Run(BaseModel):
    supersample: str
    run: str
    created_at: datetime
    losses: list[RunLosses]


class RunPage(BaseModel):
    items: list[Run]
    total: int
