"""Bounds from information values that the user supplies."""

from typing import Annotated

from fastapi import APIRouter

from app.routes.common import examples
from models.calculators import Calculation, CalculatorInput
from services.calculators import calculate

router = APIRouter(prefix="/v1", tags=["Calculators"])

BODY = examples(
    masks={"cell_information": 0.02, "train_risk": 0.05},
    data={"data_information": 12, "tasks": 50, "samples": 20},
)


@router.post("/calculators")
def calculate_bounds(given: Annotated[CalculatorInput, BODY]) -> Calculation:
    """Bounds from information about the weights, which cannot be read from a loss log."""
    return calculate(given)
