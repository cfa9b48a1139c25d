"""The defences that a run knows by name."""

from typing import Any

from fedspec.reference.defence import Defence
from fedspec.reference.registry import RULES
from fedspec.reference.stateless import RuleDefence

HONEST_ONLY = "honest-only"
"""A yardstick, not a defence: the simulator passes on only the honest replies, to be averaged."""

DEFENCES = {name.replace("_", "-"): rule for name, rule in RULES.items()}
DEFENCES[HONEST_ONLY] = RULES["mean"]


def assumed_attackers(name: str, clients: int, f: int | None) -> int | None:
    """The f that a defence is given. It never depends on how many clients really attack."""
    if (bound := DEFENCES[name].bound) is None:
        return None
    if f is None:
        f = max(0, min(3 * clients // 10, bound.largest_f(clients)))
    bound.require(clients, f)
    return f


def make_defence(name: str, implementation: Any, f: int | None) -> Defence:
    return RuleDefence(implementation, DEFENCES[name], f or 0)
