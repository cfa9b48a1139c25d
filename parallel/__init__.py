"""The reference's names, fast, for arrays, tensors and lists of models.

Each operation also takes `workers`, `tile` and `backend`, which change its speed, not its result.
"""

from fedspec.parallel.defences import (
    Anchored,
    CenteredClipping,
    Contra,
    Flame,
    FLTrust,
    FoolsGold,
    Sherpa,
    defence_named,
)
from fedspec.parallel.rules import (
    bulyan,
    fedlad,
    geometric_median,
    krum,
    mean,
    median,
    mix,
    multi_krum,
    pivots,
    rank,
    rref,
    trimmed_mean,
)
from fedspec.parallel.shared import shared_array
from fedspec.reference import Context, Defence, Reply, Result, SpecError, flatten, unflatten

__all__ = [
    "Anchored",
    "CenteredClipping",
    "Context",
    "Contra",
    "Defence",
    "FLTrust",
    "Flame",
    "FoolsGold",
    "Reply",
    "Result",
    "Sherpa",
    "SpecError",
    "bulyan",
    "defence_named",
    "fedlad",
    "flatten",
    "geometric_median",
    "krum",
    "mean",
    "median",
    "mix",
    "multi_krum",
    "pivots",
    "rank",
    "rref",
    "shared_array",
    "trimmed_mean",
    "unflatten",
]
