"""Prototype."""

from dataclasses import dataclass

from fedspec.reference.defences.base import RowsDefence


@dataclass(frozen=True)
class Anchored(RowsDefence):
    pass
