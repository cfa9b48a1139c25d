"""The primitives whose cost grows with the model. `parallel` replaces these and nothing above."""

from functools import cached_property

from fedspec.reference.cohort import Cohort
from fedspec.reference.layout import Array
from fedspec.reference.mean import average
from fedspec.reference.offsets import Offsets
from fedspec.reference.trimmed_mean import average_middle


class Rows:
    """Screened clients as flattened vectors."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort

    def __len__(self) -> int:
        return len(self.cohort)

    @cached_property
    def _matrix(self) -> Array:
        return self.cohort.matrix()

    def row(self, row: int) -> Array:
        """One client, in float64."""
        return self._matrix[row].copy()  # type: ignore[no-any-return]

    def median(self) -> Array:
        """The coordinate-wise median, in float64."""
        return average_middle(self._matrix, trim=(len(self) - 1) // 2)

    def average(self, weights: Array) -> Array:
        """The weighted mean, for weights from 0 to 1 that are not all 0."""
        return average(self._matrix, weights)

    def offsets(self, origin: Array) -> Offsets:
        return Offsets(self._matrix, origin)
