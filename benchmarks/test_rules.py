"""Each rule in `parallel` and in its peers, on the same float32 clients."""

from functools import partial
from typing import Any

import numpy as np
import pytest

from fedspec import parallel
from fedspec.benchmarks.peers import Call, Peer, peers_of
from fedspec.reference.layout import Array
from fedspec.reference.registry import RULES

SHAPES = {"10x11.2M": (10, 11_200_000), "100x1M": (100, 1_000_000), "10x1000": (10, 1000)}
TIMED = ["fedlad", "median", "trimmed_mean", "krum", "multi_krum", "mean"]


def fedspec(rule: str, rows: Array, f: int) -> Call:
    return partial(getattr(parallel, rule), rows, **({"f": f} if RULES[rule].bound else {}))


@pytest.fixture(scope="module", params=SHAPES)
def rows(request: pytest.FixtureRequest) -> Array:
    """Like trained models: one common vector, and a smaller step for each client."""
    generator, (n, d) = np.random.default_rng(0), SHAPES[request.param]
    steps = generator.standard_normal((n, d), np.float32) * np.float32(0.005)
    return steps + generator.standard_normal(d, np.float32) * np.float32(0.05)


@pytest.mark.parametrize(
    ("rule", "subject"), [(rule, own) for rule in TIMED for own in (fedspec, *peers_of(rule))]
)
def test_rule(benchmark: Any, rows: Array, rule: str, subject: Peer) -> None:
    def prepare() -> tuple[tuple[Call], dict[str, Any]]:
        # Some peers empty or overwrite their input, so each call gets its own, made untimed.
        try:
            return (subject(rule, rows, 3 * len(rows) // 10),), {}
        except ModuleNotFoundError as missing:
            pytest.skip(str(missing))

    benchmark.group = f"{rule}, {len(rows)} × {rows.shape[1]:,}"
    benchmark.extra_info["subject"] = subject.__name__
    rounds = 5 if rows.size > 10**6 else 200
    benchmark.pedantic(lambda call: call(), setup=prepare, rounds=rounds, warmup_rounds=1)
