"""The specification: serial NumPy, one algorithm a file, to be read beside the paper."""

from fedspec.reference.bulyan import bulyan
from fedspec.reference.errors import SpecError
from fedspec.reference.fedlad import fedlad, pivots, rank
from fedspec.reference.geometric_median import geometric_median
from fedspec.reference.krum import krum, multi_krum
from fedspec.reference.layout import flatten, unflatten
from fedspec.reference.mean import mean
from fedspec.reference.median import median
from fedspec.reference.mixing import mix
from fedspec.reference.result import Result
from fedspec.reference.rref import rref
from fedspec.reference.trimmed_mean import trimmed_mean

__all__ = [
    "Result",
    "SpecError",
    "bulyan",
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
    "trimmed_mean",
    "unflatten",
]
