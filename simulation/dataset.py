"""A labelled data set in memory."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedspec.reference.layout import Array


@dataclass(frozen=True, eq=False)
class Examples:
    x: Array
    """Images as (examples, height, width, channels), numbers as (examples, features), or texts as
    (examples, places) of word numbers, padded at the end with 0."""

    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: Array | slice) -> "Examples":
        return Examples(self.x[indices], self.y[indices])


@dataclass(frozen=True, eq=False)
class Dataset:
    train: Examples
    test: Examples

    names: tuple[str, ...] = ()
    """What the classes are called, if the files say."""

    words: int = 0
    """The size of the vocabulary with its padding, if the examples are texts."""

    @cached_property
    def classes(self) -> int:
        return int(max(self.train.y.max(), self.test.y.max())) + 1

    @property
    def shape(self) -> tuple[int, ...]:
        """One example as a network takes it, or the size of the vocabulary."""
        *rest, last = self.train.x.shape[1:]
        return (self.words,) if self.words else (last, *rest)

    @cached_property
    def centre_and_spread(self) -> tuple[float, float]:
        """What inputs are standardised by, from an even sample of the training set."""
        sample = self.train.x[:: 1 + len(self.train) // 2000]
        return float(sample.mean(dtype=np.float64)), float(sample.std(dtype=np.float64)) or 1.0
