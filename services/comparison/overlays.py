"""Gibbs predictions and gradient bounds, as points to draw beside measured ones."""

from models.comparison import ComparisonQuery, Overlay
from services.storage.database import Database


def overlays(database: Database, query: ComparisonQuery) -> list[Overlay]:
    return []
