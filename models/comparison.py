"""Schemas of a comparison across experiments."""

from typing import Annotated, Literal

from pydantic import Field

from models.analyses import Options
from models.common import Name, Text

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
