"""The reference's defences, on the tile primitives."""

import sys
from dataclasses import dataclass
from typing import Any

from fedspec import reference
from fedspec.parallel.averages import sizes
from fedspec.parallel.rows import TiledRows
from fedspec.parallel.screening import screened
from fedspec.parallel.tiles import Tiles
from fedspec.parallel.tuning import Backend, tuned
from fedspec.reference.cohort import Cohort
from fedspec.reference.defence import Defence
from fedspec.reference.defences.names import build
from fedspec.reference.layout import Clients, Model
from fedspec.reference.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Tiled:
    workers: int | None = None
    tile: int | None = None
    backend: Backend = "auto"

    def rows(self, clients: Clients, like: Model = None) -> Rows:
        def finite_rows(_: Cohort, tiles: Tiles) -> Rows:
            sizes(tiles)
            return TiledRows(tiles)

        return screened(finite_rows, clients, like, tuned(self.workers, self.tile, self.backend))


@dataclass(frozen=True)
class Anchored(Tiled, reference.Anchored):
    """See `reference.Anchored`."""


@dataclass(frozen=True)
class CenteredClipping(Tiled, reference.CenteredClipping):
    """See `reference.CenteredClipping`."""


@dataclass(frozen=True)
class Contra(Tiled, reference.Contra):
    """See `reference.Contra`."""


@dataclass(frozen=True)
class Flame(Tiled, reference.Flame):
    """See `reference.Flame`."""


@dataclass(frozen=True)
class FLTrust(Tiled, reference.FLTrust):
    """See `reference.FLTrust`."""


@dataclass(frozen=True)
class FoolsGold(Tiled, reference.FoolsGold):
    """See `reference.FoolsGold`."""


@dataclass(frozen=True)
class Sherpa(Tiled, reference.Sherpa):
    """See `reference.Sherpa`."""


def defence_named(name: str, clients: int, f: int | None = None, **options: Any) -> Defence:
    """The defence of that name. See `reference.defence_named`."""
    return build(sys.modules["fedspec.parallel"], name, clients, f, options)
