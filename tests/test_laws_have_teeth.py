"""Each law catches a plausible mistake."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fedspec import reference
from fedspec.properties import LAWS, Subject, check_law


def with_value(result, value):
    return replace(result, value=np.asarray(value, result.value.dtype))


def krum_by(score):
    def krum(rows, f):
        winner = int(np.argmin(score(rows, f)))
        return reference.Result(rows[winner].copy(), (winner,), {}, f)

    return krum


def direct_scores(rows, neighbours):
    rows = rows.astype(np.float64)
    return np.sort(((rows[:, None] - rows) ** 2).sum(2))[:, 1 : neighbours + 1].sum(1)


def gram_scores(rows, f):
    norms = (rows * rows).sum(1)
    return np.sort(norms[:, None] + norms - 2 * rows @ rows.T)[:, 1 : len(rows) - f - 1].sum(1)


def lower_median(rows):
    return with_value(reference.median(rows), np.sort(rows, axis=0)[(len(rows) - 1) // 2])


def sum_minus_extremes(rows, f):
    ordered, n = np.sort(rows, axis=0), len(rows)
    rest = rows.sum(0) - ordered[:f].sum(0) - ordered[n - f :].sum(0)
    return with_value(reference.trimmed_mean(rows, f), rest / (n - 2 * f))


def last_of_ties(rows, f):
    result = reference.krum(rows[::-1], f)
    return replace(result, kept=(len(rows) - 1 - result.kept[0],))


def median_in_place(rows):
    rows.sort(axis=0)
    return reference.median(rows)


def buffers_from_the_first(models):
    result = reference.median(models)
    if isinstance(models[0], list):
        result.value[-1] = models[0][-1]
    return result


def sum_depends_on_workers(rows, tile, workers, backend, **arguments):
    result = reference.mean(rows, **arguments)
    return with_value(result, np.nextafter(result.value, 0) if workers > 1 else result.value)


def unreduced(matrix, mode="numerical"):
    reduced, pivots = reference.rref(matrix, mode)
    reduced[0] += reduced[1:].sum(axis=0)
    return reduced, pivots


def pivots_from_the_end(rows, mode):
    return tuple(sorted(len(rows) - 1 - at for at in reference.pivots(rows[::-1], mode)))


MISTAKES = [
    ("pivot-equivalence", "pivots", lambda rows, mode: reference.pivots(rows, "exact")),
    ("finds-planted-pivots", "pivots", lambda rows, mode: reference.pivots(rows[:, :-1], mode)),
    ("finds-planted-pivots", "rank", lambda rows, mode: np.linalg.matrix_rank(rows.astype(float))),
    ("exact-matches-sympy", "rref", unreduced),
    ("reduced-form-rebuilds-the-matrix", "rref", unreduced),
    ("rank-ignores-order-and-transposition", "rank", lambda rows, mode: rows.any(axis=1).sum()),
    ("later-clients-change-nothing", "pivots", pivots_from_the_end),
    ("agrees-with-the-reference", "trimmed_mean", sum_minus_extremes),
    ("keeps-the-lowest-scores", "krum", krum_by(lambda x, f: direct_scores(x, len(x) - f - 1))),
    ("ties-go-to-the-lowest-position", "krum", last_of_ties),
    ("permutation", "median", lambda x: with_value(reference.median(x), x[len(x) // 2])),
    ("sign", "median", lower_median),
    ("translation", "krum", krum_by(gram_scores)),
    ("scale", "krum", krum_by(lambda x, f: direct_scores(x, len(x) - f - 2))),
    ("stays-in-the-honest-range", "trimmed_mean", lambda x, f: reference.trimmed_mean(x, f - 1)),
    ("stays-near-an-honest-client", "krum", krum_by(lambda x, f: direct_scores(x, 1))),
    ("stays-in-the-widened-honest-range", "bulyan", lambda rows, f: reference.mean(rows)),
    ("stays-near-the-honest-clients", "geometric_median", reference.mean),
    ("mixes-the-nearest-neighbours", "mix", lambda rows, f: reference.mix(rows, 0)),
    ("copies-have-no-effect", "fedlad", lambda rows, mode: reference.mean(rows)),
    ("is-the-mean-of-trained-models", "fedlad", lambda x, mode: reference.fedlad(x, "printed")),
    ("same-bits-on-any-workers", "mean", sum_depends_on_workers),
    (
        "bad-data-costs-only-that-client",
        "median",
        lambda models, **like: replace(reference.median(models, **like), rejected={}),
    ),
    ("models-are-their-flattened-vectors", "median", buffers_from_the_first),
    ("inputs-are-left-alone", "median", median_in_place),
    ("mistakes-are-errors", "krum", lambda rows, f: reference.krum(rows, 0)),
    ("worked-cases", "median", lower_median),
    ("close-models-do-not-cancel", "krum", krum_by(gram_scores)),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("law", "operation", "wrong"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_the_mistake_is_caught(law, operation, wrong):
    subject = Subject(SimpleNamespace(**{operation: wrong}), tunable=LAWS[law].needs_tuning)
    verdict = check_law(subject, LAWS[law], operation, examples=300, shrink=False)
    assert not verdict.held
    assert "Error:" not in verdict.failure.splitlines()[0], "it must fail the law, not crash"


def test_every_law_has_a_mistake_to_catch():
    assert {law for law, _, _ in MISTAKES} == set(LAWS)
