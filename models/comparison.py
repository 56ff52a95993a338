"""Schemas of a comparison across experiments."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from models.analyses import Options, Report, Scope
from models.common import Caution, Name, Text

MAX_ROWS = 200

Id = Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
Format = Literal["json", "csv", "tex", "svg", "pdf", "png"]


class ComparisonQuery(Options):
    experiment: list[Name] = Field([], max_length=MAX_ROWS, description="Analysed as it is now")
    analysis: list[Id] = Field([], max_length=MAX_ROWS, description="A stored report, as it was")
    prediction: list[Id] = Field([], max_length=10, description="A Gibbs prediction to overlay")
    gradients: list[Name] = Field([], max_length=10, description="Whose gradient bound to overlay")
    x: Text | None = Field(
        None,
        description="`tasks`, `samples`, `step`, `experiment` or a tag; by default what varies",
    )
    group: Text | None = Field(None, description="The tag that separates curves")
    bound: list[Text] = Field([], max_length=15, description="For figures and LaTeX")
    limits: Literal["auto", "all", "stored"] = Field(
        "auto", description="`auto` estimates missing limits if there are at most 10 rows"
    )
    format: Format = "json"


class Estimate(BaseModel):
    value: float
    low: float | None = None
    high: float | None = None


class Row(Report):
    tags: dict[str, bool | int | float | str]
    runs_per_supersample: float
    limit: dict[str, Estimate] | None = Field(
        description="Each bound's estimated value at unlimited runs; null if not yet estimated"
    )
    marks: list[str] = Field(description="Why this row cannot be fairly compared with the others")


class Difference(BaseModel):
    """A row minus the first row, with 95% intervals."""

    experiment: str
    analysis: str
    baseline: str
    paired: bool = Field(description="The two share their supersamples and masks")
    test: Estimate
    gap: Estimate
    meaning: str


class Point(BaseModel):
    at: dict[str, float] = Field(description="Its tasks, samples, and gamma or step")
    values: dict[str, float]


class Overlay(BaseModel):
    """A Gibbs prediction or a gradient bound."""

    kind: Literal["prediction", "gradients"]
    source: str = Field(description="The prediction's id, or the experiment")
    label: str
    point: Point | None = Field(description="At its own size, or after the last step")
    over: str | None = Field(description="What varies along `curve`")
    curve: list[Point]
    note: str


class Comparison(BaseModel):
    scope: Scope | None = Field(description="Null if stored analyses of several scopes were named")
    rows: list[Row]
    differences: list[Difference]
    overlays: list[Overlay]
    warnings: list[Caution]
    permalink: str = Field(description="Asks for these same analyses again, by their ids")
