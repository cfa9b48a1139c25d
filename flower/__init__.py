"""fedspec on Flower: a strategy for any defence, and an engine for `fedspec run`.

The names load on first use, so that the engine can switch off telemetry before Flower reads it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fedspec.flower.strategy import Defended, Verdict
    from fedspec.flower.trusted import TrustedExamples

__all__ = ["Defended", "TrustedExamples", "Verdict"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "trusted" if name == "TrustedExamples" else "strategy"
    return getattr(import_module(f"{__name__}.{module}"), name)
