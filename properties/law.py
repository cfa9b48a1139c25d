"""What a law is, and the trial in which it meets an implementation."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hypothesis import strategies as st

Drawn = TypeVar("Drawn")

TILES = st.sampled_from([1, 2, 3, 5, 17, None])
"""Mostly so narrow that even small examples span several tiles, and so several workers."""

SCHEDULES = st.fixed_dictionaries(
    {
        "workers": st.sampled_from([2, 1, 3]),
        "backend": st.sampled_from(["threads", "processes", "auto"]),
    }
)


class Violation(AssertionError):
    """A law did not hold."""


def require(holds: Any, complaint: str) -> None:
    if not holds:
        raise Violation(complaint)


@dataclass(frozen=True)
class Subject:
    """An implementation to judge: any module or object with some of the specification's names."""

    implementation: Any
    tunable: bool = False
    """Whether its functions take `workers`, `tile` and `backend`, which the laws then vary."""


@dataclass
class Trial:
    """One example of one law, on one operation."""

    subject: Subject
    operation: str
    data: st.DataObject
    counts: Counter[str]
    tuning: dict[str, Any] = field(default_factory=dict)
    calls: list[tuple[Any, dict[str, Any]]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.subject.tunable:
            self.tuning = {"tile": self.draw(TILES), **self.draw(SCHEDULES)}

    def draw(self, strategy: st.SearchStrategy[Drawn]) -> Drawn:
        return self.data.draw(strategy)

    def call(self, clients: Any, **arguments: Any) -> Any:
        arguments = self.tuning | arguments
        self.calls.append((clients, arguments))
        return getattr(self.subject.implementation, self.operation)(clients, **arguments)

    def count(self, event: str) -> None:
        self.counts[event] += 1


@dataclass(frozen=True)
class Law:
    name: str
    statement: str
    operations: tuple[str, ...]
    test: Callable[[Trial], None]
    needs_tuning: bool


LAWS: dict[str, Law] = {}


def law(*operations: str, needs_tuning: bool = False) -> Callable[[Callable[[Trial], None]], Law]:
    """Register a function as a law of these operations. Its docstring is the statement."""

    def register(test: Callable[[Trial], None]) -> Law:
        name, statement = test.__name__.replace("_", "-"), " ".join((test.__doc__ or "").split())
        LAWS[name] = Law(name, statement, operations, test, needs_tuning)
        return LAWS[name]

    return register
