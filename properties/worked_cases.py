"""Small inputs with known answers, each a kind of fault seen in other libraries."""

from typing import Any, NamedTuple

import numpy as np

from fedspec.properties import strategies
from fedspec.properties.law import Trial, law, require
from fedspec.properties.rule_laws import require_selection


class Case(NamedTuple):
    hunts: str
    operation: str
    clients: list[float]
    arguments: dict[str, Any]
    answer: float


CASES = [
    Case("counting n − f − 1 neighbours", "krum", [0, 1, 5, 7, 8, 11], {"f": 1}, 8),
    Case("squaring twice", "krum", [0, 1, 5, 8, 11], {"f": 1}, 1),
    Case("picking NaN", "krum", [0, 1, 2, 4, 9, np.nan], {"f": 1}, 1),
    Case("averaging the wrong number", "multi_krum", [0, 1, 2, 5, 90], {"f": 1}, 2),
    Case("the lower median", "median", [1, 2, 3, 4], {}, 2.5),
    Case("the upper median", "median", [-1, -2, -3, -4], {}, -2.5),
    Case("subtracting the extremes from the sum", "trimmed_mean", [1, 2, 3, 4, 1e9], {"f": 1}, 3),
    Case("trimming by position", "trimmed_mean", [1, 2, 100, 3, 4], {"f": 1}, 3),
    Case("an empty slice when f = 0", "trimmed_mean", [1, 2, 3, 4, 5], {"f": 0}, 3),
    Case("counting a weight of 0", "mean", [1, 3], {"weights": [0, 5]}, 3),
    Case("ignoring the weights", "mean", [0, 4], {"weights": [1, 3]}, 3),
    Case("ignoring the weights' order", "mean", [4, 0], {"weights": [3, 1]}, 3),
    Case("selecting in one pass", "bulyan", [0, 1, 3, 7, 8, 9, 100], {"f": 1}, 4 / 3),
    Case("stopping early", "geometric_median", [0, 0, 100, 101, 102, 103, 104], {}, 101),
    Case("starting from the mean", "geometric_median", [0, 0, 100, 101, 102, 103, 1e30], {}, 101),
    Case("keeping more clients than dimensions", "fedlad", [0, 2, 6], {}, 2),
    Case("dividing by no pivots", "fedlad", [0, 0], {}, 0),
]


@law(*dict.fromkeys(case.operation for case in CASES))
def worked_cases(trial: Trial) -> None:
    """It gives the worked answers, in every coordinate."""
    for case in CASES:
        if case.operation == trial.operation:
            rows = np.repeat(np.array(case.clients, np.float32)[:, np.newaxis], 3, axis=1)
            value = trial.call(rows, **case.arguments).value
            complaint = f"The value is {value}, not {case.answer}. This case hunts {case.hunts}."
            require(np.array_equal(value, np.full(3, case.answer, np.float32)), complaint)


@law("krum")
def close_models_do_not_cancel(trial: Trial) -> None:
    """On float32 models of 1 ± 0.001, where a Gram matrix cancels, it finds the lowest score."""
    rows = (1 + 1e-3 * trial.draw(strategies.GENERATORS).normal(size=(10, 50))).astype(np.float32)
    require_selection(trial, rows, {"f": 1}, trial.call(rows, f=1).kept)
