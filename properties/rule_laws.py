"""Laws of the aggregation rules: their definitions, symmetries and guarantees."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from fedspec import reference
from fedspec.properties import certificate, oracle, strategies
from fedspec.properties.law import SCHEDULES, Trial, law, require
from fedspec.properties.selections import lowest_sets, selections, slack, true_distances
from fedspec.reference.layout import Array
from fedspec.reference.registry import RULES

KRUMS = ("krum", "multi_krum")
ORDER_FREE = ("mean", "median", "trimmed_mean", *KRUMS, "geometric_median")
Arguments = dict[str, Any]


def draw_input(trial: Trial) -> tuple[Array, Arguments]:
    rows = trial.draw(strategies.clients(strategies.fewest_clients(trial.operation)))
    return rows, trial.draw(strategies.arguments(trial.operation, len(rows)))


def draw_whole_numbers(trial: Trial) -> tuple[Array, Arguments]:
    shape = trial.draw(strategies.shapes(strategies.fewest_clients(trial.operation)))
    rows = trial.draw(strategies.whole_numbers(shape, trial.draw(strategies.DTYPES)))
    return rows, trial.draw(strategies.arguments(trial.operation, len(rows)))


def require_value(trial: Trial, rows: Array, arguments: Arguments, result: Any) -> None:
    """The value is right, given the clients that were kept."""
    value = result.value
    require(np.shape(value) == rows.shape[1:] and np.isfinite(value).all(), f"It gives {value}.")
    if trial.operation == "geometric_median":
        require(certificate.imbalance(rows, value) <= 1, f"The pulls on {value} do not balance.")
    else:
        allowed = oracle.truths(trial.operation, rows, arguments, result.kept)
        right = allowed[0].value.astype(float)
        require(oracle.ratios(value, allowed, rows).max() <= 1, f"It gives {value}, not {right}.")


def require_selection(trial: Trial, rows: Array, arguments: Arguments, kept: Any) -> None:
    allowed = list(selections(trial.operation, rows, arguments))
    require(kept in allowed, f"Kept {kept}, not {allowed[0]}.")


@law(*RULES)
def agrees_with_the_reference(trial: Trial) -> None:
    """It keeps the reference's clients and gives its value, in the clients' dtype."""
    rows, arguments = draw_input(trial)
    result = trial.call(rows, **arguments)
    expected = getattr(reference, trial.operation)(rows, **arguments)
    require_selection(trial, rows, arguments, result.kept)
    require((result.rejected, result.f) == ({}, expected.f), f"The result is {result}.")
    require(result.value.dtype == rows.dtype, f"The value is {result.value.dtype}.")
    require_value(trial, rows, arguments, result)


@law(*KRUMS, "bulyan")
def keeps_the_lowest_scores(trial: Trial) -> None:
    """The kept clients have the lowest scores, worked out in exact arithmetic."""
    rows, arguments = draw_input(trial)
    require_selection(trial, rows, arguments, trial.call(rows, **arguments).kept)


@law(*KRUMS, "bulyan")
def ties_go_to_the_lowest_position(trial: Trial) -> None:
    """Where scores or gaps are exactly equal, the earlier client is kept."""
    rows, arguments = draw_whole_numbers(trial)
    expected, result = (
        next(selections(trial.operation, rows, arguments)),
        trial.call(rows, **arguments),
    )
    require(result.kept == expected, f"Kept {result.kept}, not {expected}.")
    own = oracle.truths(trial.operation, rows, arguments, expected)[:1]
    require(oracle.ratios(result.value, own, rows).max() <= 1, f"It gives {result.value}.")


@law(*ORDER_FREE)
def permutation(trial: Trial) -> None:
    """The order of the clients matters only in ties. This is not true of FedLAD."""
    rows, arguments = draw_input(trial)
    order = trial.draw(st.permutations(range(len(rows))))
    shuffled = dict(arguments)
    if "weights" in arguments:
        shuffled["weights"] = [arguments["weights"][position] for position in order]
    after = trial.call(rows[order], **shuffled)
    kept = tuple(sorted(order[position] for position in after.kept))
    require_selection(trial, rows, arguments, kept)
    require_value(trial, rows[order], shuffled, after)


@law(*RULES)
def sign(trial: Trial) -> None:
    """Negating every client negates the value, and the same clients are kept."""
    rows, arguments = draw_input(trial)
    _require_follows(trial, rows, -rows, arguments)


@law(*ORDER_FREE, "bulyan")
def translation(trial: Trial) -> None:
    """A common offset, however large, shifts the value by as much. This is not true of FedLAD."""
    rows, arguments = draw_whole_numbers(trial)
    largest = 2 ** int(np.finfo(rows.dtype).nmant)
    offset = trial.draw(strategies.GENERATORS).integers(-largest, largest, rows.shape[1])
    _require_follows(trial, rows, rows + offset.astype(rows.dtype), arguments)


@law(*RULES)
def scale(trial: Trial) -> None:
    """Scaling by a power of two scales the value, out to both ends of the dtype's range."""
    rows, arguments = draw_whole_numbers(trial)
    limits = np.finfo(rows.dtype)
    least, most = int(limits.minexp) - int(limits.nmant), int(limits.maxexp) - 6
    exponent = trial.draw(st.sampled_from([least, most]) | st.integers(least, most))
    _require_follows(trial, rows, np.ldexp(rows, exponent), arguments)


def _require_follows(trial: Trial, rows: Array, moved: Array, arguments: Arguments) -> None:
    """`moved` is an exact image of `rows`, so its true value is the image of theirs."""
    before, after = trial.call(rows, **arguments), trial.call(moved, **arguments)
    require(after.kept == before.kept, f"Kept {before.kept}, and then {after.kept}.")
    require_value(trial, rows, arguments, before)
    require_value(trial, moved, arguments, after)


def draw_attack(trial: Trial) -> tuple[Array, list[int], int]:
    """Clients of whom as many as the rule allows are arbitrary; the honest positions; and f."""
    (n, d), dtype = trial.draw(strategies.shapes(least=5)), trial.draw(strategies.DTYPES)
    bound = RULES[trial.operation].bound
    f = bound.largest_f(n) if bound else (n - 1) // 2
    rows = trial.draw(strategies.trained((n, d), dtype))
    order = trial.draw(st.permutations(range(n)))
    family = trial.draw(st.sampled_from([strategies.any_floats, strategies.extreme]))
    colluding = trial.draw(st.booleans()) or not f
    rows[order[:f]] = trial.draw(family((1 if colluding else f, d), dtype))
    return rows, order[f:], f


@law("median", "trimmed_mean")
def stays_in_the_honest_range(trial: Trial) -> None:
    """Whatever f attackers send, each coordinate lies between two honest values."""
    rows, honest, f = draw_attack(trial)
    value = trial.call(rows, **({"f": f} if RULES[trial.operation].bound else {})).value
    inside = (rows[honest].min(axis=0) <= value) & (value <= rows[honest].max(axis=0))
    require(inside.all(), f"The value {value} leaves the range of clients {sorted(honest)}.")


@law(*KRUMS)
def stays_near_an_honest_client(trial: Trial) -> None:
    """Whatever f attackers send, each kept client is within D·√((n − f − 2)/(n − 2f − 1)) of an
    honest one, where D is the honest clients' diameter."""
    rows, honest, f = draw_attack(trial)
    n, distances = len(rows), true_distances(rows)
    diameter = distances[np.ix_(honest, honest)].max()
    for kept in trial.call(rows, f=f).kept:
        near = distances[kept, honest].min() * (n - 2 * f - 1) <= diameter * (n - f - 2)
        require(near, f"Kept {kept}, which is far from all of {sorted(honest)}.")


@law("bulyan")
def stays_in_the_widened_honest_range(trial: Trial) -> None:
    """Whatever f attackers send, each coordinate is within the honest range's width of it."""
    rows, honest, f = draw_attack(trial)
    value, low, high = trial.call(rows, f=f).value, rows[honest].min(0), rows[honest].max(0)
    inside = (2.0 * low - high <= value) & (value <= 2.0 * high - low)
    require(inside.all(), f"The value {value} is far from the range of clients {sorted(honest)}.")


@law("geometric_median")
def stays_near_the_honest_clients(trial: Trial) -> None:
    """Whatever f < n/2 attackers send, the value is within 2r·(n − f)/(n − 2f) of the honest
    clients' mean, where they all lie within r of that mean."""
    rows, honest, f = draw_attack(trial)
    n, value, centre = len(rows), trial.call(rows).value, rows[honest].mean(0, np.float64)
    reach = 2 * np.linalg.norm(rows[honest] - centre, axis=1).max() * (n - f) / (n - 2 * f)
    require(np.linalg.norm(value - centre) <= reach, f"{value} is far from {sorted(honest)}.")


@law("mix")
def mixes_the_nearest_neighbours(trial: Trial) -> None:
    """Each client becomes the mean of the n − f clients nearest to it, itself included."""
    rows = trial.draw(strategies.clients())
    n, f = len(rows), trial.draw(st.integers(0, len(rows) - 1))
    for value, own in zip(trial.call(rows, f=f).value, true_distances(rows), strict=True):
        means = (
            oracle.true_mean(rows[list(s)], rows) for s in lowest_sets(own, n - f, slack(rows))
        )
        right = any(oracle.ratios(value, [mean], rows).max() <= 1 for mean in means)
        require(right, f"{value} is the mean of no neighbourhood.")


@law("fedlad")
def copies_have_no_effect(trial: Trial) -> None:
    """Any number of later copies of kept clients leaves the result as it was."""
    rows, arguments = draw_input(trial)
    before = trial.call(rows, **arguments)
    copies = trial.draw(st.lists(st.sampled_from(before.kept or (0,)), min_size=1, max_size=12))
    after = trial.call(np.vstack([rows, rows[copies]]), **arguments)
    require(after.kept == before.kept, f"Kept {before.kept}, and with copies {after.kept}.")
    require_value(trial, rows, arguments, after)


@law("fedlad")
def is_the_mean_of_trained_models(trial: Trial) -> None:
    """Models that differ by 1e-4 of their size are all kept, so FedLAD is the plain mean."""
    n, generator = trial.draw(st.integers(1, 12)), trial.draw(strategies.GENERATORS)
    step = trial.draw(st.sampled_from([1e-4, 1e-2, 1.0]))
    rows = generator.uniform(-1, 1, 60) + step * generator.normal(size=(n, 60))
    rows = rows.astype(trial.draw(st.sampled_from([np.float32, np.float64])))
    result = trial.call(rows, **trial.draw(strategies.arguments("fedlad", n)))
    require(result.kept == tuple(range(n)), f"Kept only {result.kept} of {n}.")
    require_value(trial, rows, {}, result)


@law(*RULES, needs_tuning=True)
def same_bits_on_any_workers(trial: Trial) -> None:
    """The number of workers and the backend change no bit of the result."""
    rows, arguments = draw_input(trial)
    one = trial.call(rows, **arguments, workers=1, backend="threads")
    other = trial.call(rows, **arguments, **trial.draw(SCHEDULES))
    same = one.kept == other.kept and one.value.tobytes() == other.value.tobytes()
    require(same, f"The results are {one} and {other}.")
