"""Arrays of NumPy, PyTorch and JAX as NumPy arrays, and NumPy arrays as an upload."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def as_numpy(values: Any, what: str) -> Array:
    """Real numbers, exactly: bfloat16 and smaller floats widen to float32."""
    if isinstance(values, (list, tuple)) and values and not isinstance(values[0], int | float):
        values = [as_numpy(item, what) for item in values]
    elif hasattr(values, "detach"):  # PyTorch
        values = values.detach().cpu()
        narrow = values.is_floating_point() and values.element_size() < 4
        values = (values.float() if narrow else values).numpy()
    array = np.asarray(values)
    if array.dtype.type.__module__ == "ml_dtypes":  # JAX's own number types
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{what} must be real numbers, not {array.dtype}.")
    return array


def npz(**fields: Any) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **fields)
    return buffer.getvalue()
