"""Memory for large results, which serves again once the caller has let go of it.

The system clears every page of a new block, which adds a quarter to the time of a quick rule.
"""

import weakref
from collections import deque
from contextlib import suppress
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from fedspec.reference.layout import Array

WORTH_KEEPING = range(2**25, 2**28)
"""In bytes. The C library reuses smaller blocks by itself."""

SPARE: deque[Array] = deque(maxlen=1)


def recycled(shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
    """As `np.empty`."""
    size = (shape if isinstance(shape, int) else prod(shape)) * np.dtype(dtype).itemsize
    if size not in WORTH_KEEPING:
        return np.empty(shape, dtype)
    block = _block_of(size)
    # NumPy makes this the base of every view, since its own base is no array.
    lease = np.frombuffer(block.data, dtype)
    weakref.finalize(lease, SPARE.append, block).atexit = False
    return lease.reshape(shape)


def _block_of(size: int) -> Array:
    with suppress(IndexError):
        if len(block := SPARE.pop()) == size:
            return block
        del block
    return np.empty(size, np.uint8)
