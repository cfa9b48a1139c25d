"""The clients that are still in a round, and the record of those who are out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from operator import not_

import numpy as np

from fedspec.reference.errors import TooFewSurvivors
from fedspec.reference.layout import Array, Codec, Layout, Model, pack
from fedspec.reference.result import Result

Stack = Array | Sequence[Array]
"""One tensor of the model as each client has it, indexed by row."""


@dataclass(frozen=True, eq=False)
class Cohort:
    """Clients of one layout. Rules number them by row; users know them by position."""

    layout: Layout
    template: Model
    codec: Codec
    stacks: Sequence[Stack]
    positions: Sequence[int]
    rejected: dict[int, str]

    def __post_init__(self) -> None:
        if not self.positions:
            raise too_few_survivors(self.rejected, "any rule needs one")

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def submitted(self) -> int:
        return len(self.positions) + len(self.rejected)

    @property
    def parameters(self) -> list[Stack]:
        return [*compress(self.stacks, map(not_, self.layout.buffers))]

    def matrix(self) -> Array:
        """The (n, d) float64 matrix of flattened clients, one a row."""
        blocks = [np.reshape(stack, (len(self), -1)) for stack in self.parameters]
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN is no fault of ours.
            return np.concatenate(blocks, axis=1, dtype=np.float64)

    def without(self, reasons: Mapping[int, str]) -> "Cohort":
        """The cohort after rejecting the given rows."""
        if not reasons:
            return self
        rows = [row for row in range(len(self)) if row not in reasons]
        rejected = self.rejected | {self.positions[row]: why for row, why in reasons.items()}
        return replace(
            self,
            stacks=[[stack[row] for row in rows] for stack in self.stacks],
            positions=self.positions_of(rows),
            rejected=dict(sorted(rejected.items())),
        )

    def positions_of(self, rows: Iterable[int]) -> tuple[int, ...]:
        return tuple([self.positions[row] for row in sorted(rows)])

    def result(
        self, vector: Array, kept: Iterable[int] | None = None, f: int | None = None
    ) -> Result:
        """The result whose parameters are `vector`, having admitted the rows `kept` (or all)."""
        kept = kept.tolist() if isinstance(kept, np.ndarray) else kept
        rows = range(len(self)) if kept is None else list(kept)
        return Result(self.model(vector, rows), self.positions_of(rows), self.rejected, f)

    def model(self, vector: Array, rows: Sequence[int] | Array) -> Model:
        """The model whose parameters are `vector`, with the buffers of the given rows."""
        buffers = [_lower_median(own, rows) for own in compress(self.stacks, self.layout.buffers)]
        return pack(vector, buffers, self.layout, self.template, self.codec)


def _lower_median(stack: Stack, rows: Sequence[int] | Array) -> Array:
    """A value that some kept client holds, so that a counter stays a whole number."""
    if len(rows) == 0:
        return np.zeros_like(stack[0])
    return np.array(np.sort([stack[row] for row in rows], axis=0)[(len(rows) - 1) // 2])


def too_few_survivors(rejected: dict[int, str], need: str) -> TooFewSurvivors:
    causes = "; ".join(f"client {at}: {why}" for at, why in list(rejected.items())[:3])
    return TooFewSurvivors(
        f"Too few clients are left after rejecting {len(rejected)}: {need}. Rejected: {causes}. "
        "Mend those clients, or keep the previous model for this round.",
        rejected,
    )
