"""Every law, on both implementations."""

from collections import Counter

import pytest
from hypothesis import given, settings

from fedspec import parallel, reference
from fedspec.properties import LAWS, Subject, applicable, check_law
from fedspec.properties.known_pivots import KINDS, known_pivots
from fedspec.properties.pivot_laws import NEAR_THRESHOLD

SUBJECTS = {"reference": Subject(reference), "parallel": Subject(parallel, tunable=True)}


@pytest.mark.parametrize(
    ("subject", "law", "operation"),
    [
        pytest.param(subject, law, operation, id=f"{name}-{law.name}-{operation}")
        for name, subject in SUBJECTS.items()
        for law, operation in applicable(subject)
    ],
)
def test_law_holds(subject, law, operation):
    verdict = check_law(subject, law, operation, settings().max_examples)
    assert verdict.held, verdict.failure
    assert verdict.examples > 0


def test_few_pivot_examples_lie_near_the_threshold():
    verdict = check_law(SUBJECTS["parallel"], LAWS["pivot-equivalence"], "pivots", 1500, seed=1)
    assert verdict.held, verdict.failure
    assert verdict.counts[NEAR_THRESHOLD] < verdict.examples / 100


def test_planted_pivots_cover_every_family():
    seen = Counter()

    @settings(max_examples=300)
    @given(known_pivots())
    def collect(known):
        seen.update({*known.features, known.clients.dtype.name})

    collect()
    families = {*KINDS, "offset", "wild scales", "n > d", "float16", "float32", "float64"}
    assert {family for family in families if seen[family] < 5} == set()
