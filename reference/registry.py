"""Every aggregation rule, registered once. The commands, laws and benchmarks read this table."""

from dataclasses import dataclass
from typing import Literal

from fedspec.reference.bulyan import BOUND as BULYAN_BOUND
from fedspec.reference.krum import BOUND as KRUM_BOUND
from fedspec.reference.preconditions import Bound
from fedspec.reference.trimmed_mean import BOUND as TRIMMED_MEAN_BOUND


@dataclass(frozen=True)
class Rule:
    """What a caller must know to run a rule of any implementation."""

    name: str
    """The name of its function."""

    sees: Literal["models", "updates"] = "models"
    """Whether a run hands it the clients' models, or their differences from the global model."""

    bound: Bound | None = None
    """Its precondition, if it takes `f`."""

    weighted: bool = False
    """Whether it takes `weights`, which in a run are the clients' sample counts."""


RULES = {
    rule.name: rule
    for rule in [
        Rule("mean", weighted=True),
        Rule("median"),
        Rule("trimmed_mean", bound=TRIMMED_MEAN_BOUND),
        Rule("krum", bound=KRUM_BOUND),
        Rule("multi_krum", bound=KRUM_BOUND),
        Rule("bulyan", bound=BULYAN_BOUND),
        Rule("geometric_median"),
        Rule("fedlad"),
    ]
}
