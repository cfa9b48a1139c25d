"""The clients as a matrix that is never assembled: a table of addresses, cut into tiles.

A kernel is called as `kernel(element, addresses, tiles, *arguments)`, where

- `element` is an empty array of the stored type, from which numba picks the code to run;
- `addresses[tensor, client]` is where that client keeps that tensor;
- each row of `tiles` is (tensor, first element, count, first column of the flattened model).
"""

import importlib
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from fedspec.parallel.pool import POOL
from fedspec.parallel.shared import address_of, block_holding, share, shared_array
from fedspec.parallel.tensors import BFLOAT16, TORCH
from fedspec.parallel.threads import run_on_threads
from fedspec.parallel.tuning import Tuning
from fedspec.reference.cohort import Cohort, Stack
from fedspec.reference.layout import Array, Clients, Model
from fedspec.reference.screening import screen_layouts, screen_values

Answer = TypeVar("Answer")
Kernel = Callable[..., Any]
Job = tuple[Array, Array]
"""An `element` and the tiles that one call of a kernel covers."""

ELEMENTS: dict[np.dtype[Any], Array] = {
    np.dtype(np.float64): np.empty(0, np.float64),
    np.dtype(np.float32): np.empty(0, np.float32),
    np.dtype(np.float16): np.empty(0, np.uint16),
    BFLOAT16: np.empty(0, np.int16),
}
MAX_JOBS = 64
JOB_VALUES = 2**19
"""Handing over fewer values than this takes longer than working through them."""


class NotFinite(Exception):
    """A kernel met NaN or infinity, so the clients must be screened and the rule run again."""

    def __init__(self, sizes: Array) -> None:
        self.sizes = sizes


class Tiles:
    def __init__(self, cohort: Cohort, tuning: Tuning) -> None:
        self.cohort, self.tuning = cohort, tuning
        self.n, self.d = len(cohort), cohort.layout.size
        slots = [slot for slot in cohort.layout.slots if not slot.is_buffer]
        self._tensors = tuple((slot.size, slot.dtype) for slot in slots)
        self.dtype = np.dtype(f"f{max(4, *(slot.dtype.itemsize for slot in slots))}")
        self._on_processes = tuning.backend == "processes"
        # These references keep alive the memory that the addresses point into.
        self._stacks = [_contiguous(stack) for stack in cohort.parameters]
        self.addresses = np.array([_addresses(stack) for stack in self._stacks])

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        """An array for kernels to write into."""
        return shared_array(shape, dtype) if self._on_processes else np.empty(shape, dtype)

    def readable(self, array: Array) -> Array:
        """An array that kernels read, placed so that it is not sent again with each job."""
        return share(array) if self._on_processes else np.ascontiguousarray(array)

    def private(self, array: Array) -> Array:
        """What kernels wrote into `empty`, as an ordinary array for the caller to keep."""
        return array.copy() if self._on_processes else array

    def map(
        self,
        kernel: Kernel,
        *arguments: Any,
        width: int,
        rows: Sequence[int] | Array | None = None,
        most_jobs: int = MAX_JOBS,
    ) -> list[Any]:
        """Run a kernel over all the columns of the given clients, and list each job's result.

        The jobs depend on the shapes and the tile width alone, never on the workers or the backend.
        """
        if self.tuning.tile is None:
            values = self.d * (self.n if rows is None else len(rows))
            most_jobs = min(most_jobs, 1 + values // JOB_VALUES)
        jobs = _plan(self._tensors, min(self.tuning.tile or width, self.d), most_jobs)
        chosen = _choose(self.addresses, rows)
        if not self._on_processes:
            tasks = [(kernel, (element, chosen, tiles, *arguments)) for element, tiles in jobs]
            return run_on_threads(tasks, self.tuning.workers)
        # Compile here, once, so that the workers find the kernel on disk.
        for element, tiles in {element.dtype: (element, tiles) for element, tiles in jobs}.values():
            kernel(element, chosen, tiles[:0], *arguments)
        memory, offsets = self._shared
        common = (kernel.__module__, kernel.__name__, memory, _choose(offsets, rows), arguments)
        return POOL.run([(_in_worker, (*common, job)) for job in jobs], self.tuning.workers)

    def at_columns(self, kernel: Kernel, columns: Array, *arguments: Any) -> None:
        """Run a kernel here and now on a few columns, which it sees numbered from 0."""
        tensor = np.searchsorted(self.starts, columns, side="right") - 1
        first, number = columns - self.starts[tensor], np.arange(len(columns))
        tiles = np.stack([tensor, first, np.ones_like(first), number], axis=1)
        for element, own in _by_dtype(self._tensors, tiles):
            kernel(element, self.addresses, own, *arguments)

    @cached_property
    def starts(self) -> Array:
        """The first column of each tensor, and then d."""
        return np.cumsum([0, *(size for size, _ in self._tensors)])

    @cached_property
    def _shared(self) -> tuple[Array, Array]:
        """Shared bytes that hold every client, and the addresses as offsets into them."""
        used = self.addresses[[size > 0 for size, _ in self._tensors]]
        if block := block_holding(used.min(), used.max()):
            return np.asarray(block.memory(), np.uint8), self.addresses - block.start
        lengths = [-(-size * dtype.itemsize // 8) * 8 for size, dtype in self._tensors]
        offsets = np.cumsum([0, *lengths[:-1]])[:, np.newaxis] + sum(lengths) * np.arange(self.n)
        memory = shared_array(self.n * sum(lengths), np.uint8)
        for stack, places in zip(self._stacks, offsets, strict=True):
            for tensor, place in zip(stack, places, strict=True):
                memory[place : place + tensor.nbytes] = tensor.reshape(-1).view(np.uint8)
        return memory, offsets


def screened(
    rule: Callable[[Cohort, Tiles], Answer], clients: Clients, like: Model, tuning: Tuning
) -> Answer:
    """Run a rule, whose first pass also screens the values, and again if that rejects anyone."""
    cohort = screen_layouts(clients, like, TORCH)
    try:
        return rule(cohort, Tiles(cohort, tuning))
    except NotFinite as found:
        cohort = screen_values(cohort, np.isfinite(found.sizes))
    return rule(cohort, Tiles(cohort, tuning))


def _in_worker(
    module: str, name: str, memory: Array, offsets: Array, arguments: tuple[Any, ...], job: Job
) -> Any:
    kernel = getattr(importlib.import_module(module), name)
    return kernel(job[0], offsets + address_of(memory), job[1], *arguments)


def _choose(addresses: Array, rows: Sequence[int] | Array | None) -> Array:
    return addresses if rows is None else addresses.take(rows, axis=1)


def _contiguous(stack: Stack) -> Stack:
    """The stack with each client's tensor in C order, copied only where it is not."""
    if isinstance(stack, np.ndarray):
        return stack if stack[0].flags.c_contiguous and stack.flags.aligned else stack.copy()
    return [t if t.flags.c_contiguous and t.flags.aligned else t.copy() for t in stack]


def _addresses(stack: Stack) -> Array:
    if isinstance(stack, np.ndarray):
        return address_of(stack) + stack.strides[0] * np.arange(len(stack))
    return np.array([address_of(tensor) for tensor in stack])


@lru_cache(maxsize=32)
def _plan(tensors: tuple[tuple[int, np.dtype[Any]], ...], width: int, most_jobs: int) -> list[Job]:
    pieces, column = [], 0
    for tensor, (size, _) in enumerate(tensors):
        first = np.arange(0, size, width)
        count = np.minimum(width, size - first)
        pieces.append(np.stack([np.full_like(first, tensor), first, count, column + first], axis=1))
        column += size
    return [
        (element, job)
        for element, tiles in _by_dtype(tensors, np.concatenate(pieces))
        for job in np.array_split(tiles, min(most_jobs, len(tiles)))
    ]


def _by_dtype(tensors: tuple[tuple[int, np.dtype[Any]], ...], tiles: Array) -> list[Job]:
    dtypes = dict.fromkeys(dtype for _, dtype in tensors)
    groups = [
        (ELEMENTS[dtype], tiles[np.array([own == dtype for _, own in tensors])[tiles[:, 0]]])
        for dtype in dtypes
    ]
    return [(element, own) for element, own in groups if len(own)]
