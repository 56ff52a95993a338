"""The one set of Numba options that every kernel uses."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function, *, reorder_sums: bool = False) -> Function:
    """Compile on first use, keep the result on disk, and run without the GIL."""
    flags = {"contract", "reassoc", "nnan", "nsz"} if reorder_sums else {"contract"}
    options: dict[str, Any] = {"fastmath": flags, "error_model": "numpy"}
    return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))


def summing_kernel(function: Function) -> Function:
    """A kernel over finite numbers whose sums may be reordered, so that they vectorise."""
    return kernel(function, reorder_sums=True)
