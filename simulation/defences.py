"""The defences that a run knows by name, and the yardsticks that it adds to them."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedspec import reference
from fedspec.reference.defence import Context, Defence, Reply, State
from fedspec.reference.defences import names
from fedspec.reference.result import Result

HONEST_ONLY = "honest-only"
"""The simulator passes on only the honest replies, to be averaged."""

TRUSTED_ONLY = "trusted-only"
"""No client takes part: the server trains on its trusted set."""

SERIAL_FEDLAD = "fedlad-serial"
"""FedLAD by the reference, whatever the run's implementation, so that the two can be timed."""

YARDSTICKS = {HONEST_ONLY: "mean", TRUSTED_ONLY: "mean", SERIAL_FEDLAD: "fedlad"}


class TrustedOnly(Defence):
    def aggregate(
        self, state: State, replies: Sequence[Reply], context: Context
    ) -> tuple[Result, State]:
        trusted = context.require_trusted(TRUSTED_ONLY)
        return Result(trusted.train(context.model, context.generator), (), {}), state


def standard_name(name: str) -> str:
    return names.standard_name(name, tuple(YARDSTICKS))


def last_stage(name: str) -> str:
    return name.rpartition("+")[2]


def needs_trusted_set(name: str) -> bool:
    return last_stage(name) in (*names.NEED_A_TRUSTED_SET, TRUSTED_ONLY)


def assumed_attackers(name: str, clients: int, f: int | None) -> int | None:
    """The f that a defence is given. It never depends on how many clients really attack."""
    return names.assumed_attackers(YARDSTICKS.get(name, name), clients, f)


def make_defence(
    name: str, implementation: Any, clients: int, f: int | None, options: Mapping[str, Any]
) -> Defence:
    if name == TRUSTED_ONLY:
        return TrustedOnly()
    implementation = reference if name == SERIAL_FEDLAD else implementation
    return names.build(implementation, YARDSTICKS.get(name, name), clients, f, options)
