"""Names for the kinds of array, in annotations."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bits = NDArray[Any]  # uint8, which NumPy's annotations lose under bit operations
Floats = NDArray[np.float64]
