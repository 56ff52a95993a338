"""Compiles the kernels to disk, unless they are there already, before a request needs them."""

import numpy as np

from services.arrays import Array
from services.convergence import margins
from services.information.bounds import close_bounds
from services.information.counting import count_codes
from services.information.evaluate import group_values
from services.information.spreading import Scale, spread_losses
from services.information.tables import TableShape, empty_table
from services.logs.log import Log
from services.logs.records import to_records
from services.logs.sides import to_roles, to_sides

FULL, PAIR = TableShape(2, 4), TableShape(2, 2)


def warm_up() -> None:
    """In the order in which a new user is likely to need them."""
    _upload(np.uint8)
    _report(FULL, np.uint8)
    _upload(np.float32)
    _upload(np.float64)
    margins.warm_up()
    _report(FULL, np.float32)
    _report(FULL, np.float64)
    _report(PAIR, np.uint8)
    _report(PAIR, np.float32)
    _report(TableShape(4, 4), np.float32)


def _upload(dtype: type[np.generic]) -> None:
    masks = np.zeros((1, 1, 1), np.uint8)
    losses = to_roles(np.full((1, 1, 2, 1, 2), 0.1, dtype), masks)
    to_records(Log(losses, masks, ["0"], ["0"]))
    to_sides(losses, masks)


def _report(shape: TableShape, dtype: type[np.generic]) -> None:
    codes, whole = np.zeros((1, 1), np.uint8), dtype == np.uint8
    table = empty_table(shape, 1, 1, whole, pool=False)
    if whole:
        count_codes(codes, table)
    else:
        losses: Array = np.zeros((shape.roles, 1), dtype)
        spread_losses([(codes[0], losses)], shape, Scale(0.0, 1.0), table)
    close_bounds(group_values(table, shape, True, summed=True), np.zeros(()))


if __name__ == "__main__":
    warm_up()
