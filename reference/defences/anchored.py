"""Prototype."""

from dataclasses import dataclass

import numpy as np

from fedspec.reference.defences.base import RowsDefence


@dataclass(frozen=True)
class Anchored(RowsDefence):
    def aggregate(self, state, replies, context):  # type: ignore[no-untyped-def]
        rows, _ = self.screened(replies, context)
        return self.weighted(rows, np.ones(len(rows)), context), state
