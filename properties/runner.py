"""Running the laws on an implementation."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import hypothesis
import numpy as np
from hypothesis import HealthCheck
from hypothesis import strategies as st

from fedspec.properties.law import LAWS, Law, Subject, Trial, Violation

PROFILES = {"quick": 40, "deep": 2000}
"""Examples for each law and operation."""

EXCUSED = "excused"
"""The event that a law counts when it lets a difference pass as rounding."""


@dataclass(frozen=True)
class Verdict:
    law: Law
    operation: str
    examples: int
    counts: Counter[str]
    failure: str | None

    @property
    def held(self) -> bool:
        return self.failure is None


def applicable(
    subject: Subject, operations: Collection[str] = (), laws: Collection[str] = ()
) -> list[tuple[Law, str]]:
    """Each law with each of its operations that the subject has, narrowed to any names given."""
    return [
        (law, operation)
        for law in LAWS.values()
        for operation in law.operations
        if hasattr(subject.implementation, operation)
        and (subject.tunable or not law.needs_tuning)
        and (not operations or operation in operations)
        and (not laws or law.name in laws)
    ]


def check(subject: Subject, examples: int = PROFILES["quick"], seed: int = 0) -> Iterator[Verdict]:
    """The verdict on every law that applies to the subject."""
    for law, operation in applicable(subject):
        yield check_law(subject, law, operation, examples, seed)


def check_law(
    subject: Subject, law: Law, operation: str, examples: int, seed: int = 0, shrink: bool = True
) -> Verdict:
    counts: Counter[str] = Counter()
    completed, latest = 0, None

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        phases=[hypothesis.Phase.generate, *([hypothesis.Phase.shrink] if shrink else [])],
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @hypothesis.given(st.data())
    def attempt(data: st.DataObject) -> None:
        nonlocal completed, latest
        latest = Trial(subject, operation, data, counts)
        law.test(latest)
        completed += 1

    failure = None
    try:
        attempt()
    except Exception as error:  # A subject that crashes has failed, and the others still run.
        failure = _describe(error, latest)
    if failure is None and counts[EXCUSED] > completed / 100:
        failure = f"{counts[EXCUSED]} of {completed} examples needed excusing; the limit is 1%."
    return Verdict(law, operation, completed, counts, failure)


def _describe(error: Exception, trial: Trial | None) -> str:
    """The complaint, and the calls of the smallest failing example, which Hypothesis runs last."""
    lines = [str(error) if isinstance(error, Violation) else f"{type(error).__name__}: {error}"]
    if trial is not None:
        with np.printoptions(floatmode="unique", linewidth=100):
            for clients, arguments in trial.calls[-2:]:
                settings = "".join(f", {name}={value!r}" for name, value in arguments.items())
                lines.append(f"{trial.operation}({clients!r}{settings})")
    return "\n".join(lines)
