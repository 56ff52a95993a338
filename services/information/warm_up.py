"""Loads the kernels, or compiles them on a first start, before a request needs them."""

import numpy as np

from services.information.bounds import close_bounds, group_sums
from services.information.counting import count_codes, spread_losses, weight_table
from services.information.tables import TableShape
from services.information.terms import group_terms


def warm_up() -> None:
    """The most common kind of log comes first."""
    shape, codes = TableShape(2, 4), np.zeros((1, 1), np.uint8)
    counts = np.zeros((shape.rows, 1), np.uint32)
    count_codes(codes, counts)
    close_bounds(group_sums(group_terms(counts, shape, True)), np.zeros(()))
    weights = weight_table(shape.rows, 1)
    for dtype in (np.float32, np.float64):
        spread_losses([(codes[0], np.zeros((4, 1), dtype))], shape, (0, 1), weights)
        group_terms(weights, shape, True)


if __name__ == "__main__":
    warm_up()
