"""The sound form of FedLAD's recursive split."""

import numpy as np

from fedspec.reference.layout import Array, Clients, Model
from fedspec.reference.preconditions import whole_number
from fedspec.reference.rref import Mode, eliminate, require_mode
from fedspec.reference.screening import screen


def split_pivots(
    clients: Clients, mode: Mode = "numerical", blocks: int = 2, *, like: Model = None
) -> tuple[int, ...]:
    """`pivots`, found by splitting the parameters into blocks that can be reduced independently.

        rowspace(A) = rowspace(the pivot rows of A₁, …, the pivot rows of A_b)

    A is the d × n matrix and A₁ … A_b are blocks of its rows. The RREF depends on the row space
    alone, so each block need forward only its pivot rows, of which there are at most n.

    Preconditions: blocks ≥ 2.

    Ties: as in `pivots`, which this equals in `exact`. In `numerical` the two can differ on a
    client near the threshold, and in `printed` they need not agree.

    Example:
        >>> split_pivots([[1, 0, 0, 0, 2], [0, 0, 0, 1, 1], [1, 0, 0, 1, 3]])
        (0, 1)

    Source: FedLAD, Algorithm 3. Departures:
        - The paper splits the columns, which loses rank (`printed.join_reduced_blocks`).
        - It forwards reduced rows. In floating point they magnify rounding until a dependent
          client looks independent, so we forward the original rows, with sizes taken globally.
        - Its recursion never ends unless rows are dropped. Ours stops at a block of 2n rows.
    """
    require_mode(mode)
    blocks = whole_number("blocks", blocks, least=2)
    cohort = screen(clients, like)
    matrix = cohort.matrix().T
    sizes = np.abs(matrix).max(axis=0)

    def shrink(block: Array) -> Array:
        if len(block) <= 2 * len(cohort):
            return block
        parts = np.array_split(block, min(blocks, len(block)))
        return np.vstack([forward(shrink(part)) for part in parts])

    def forward(block: Array) -> Array:
        # A block of zeros has no pivot, and forwards one of its rows so as not to be empty.
        return block[sorted(eliminate(block, mode, cohort.layout, sizes).rows) or [0]]

    return cohort.positions_of(eliminate(shrink(matrix), mode, cohort.layout, sizes).columns)
