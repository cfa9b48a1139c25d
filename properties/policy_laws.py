"""Laws of the input policy, which is the same for every rule."""

from collections.abc import Callable
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fedspec.properties import strategies
from fedspec.properties.law import Trial, Violation, law, require
from fedspec.properties.rule_laws import Arguments, draw_input, draw_whole_numbers, require_value
from fedspec.reference.layout import Array
from fedspec.reference.registry import RULES

FAULTS: dict[str, Callable[[Array], Any]] = {
    "NaN": lambda w: {"w": np.append(w[:-1], w.dtype.type(np.nan))},
    "infinity": lambda w: {"w": np.append(w.dtype.type(np.inf), w[1:])},
    "minus infinity": lambda w: {"w": np.full_like(w, -np.inf)},
    "wrong shape": lambda w: {"w": w[np.newaxis]},
    "wrong dtype": lambda w: {"w": np.zeros(w.shape, "f4" if w.itemsize == 8 else "f8")},
    "wrong key": lambda w: {"v": w},
    "extra key": lambda w: {"w": w, "x": w},
    "text": lambda w: {"w": "weights"},
    "nothing": lambda w: None,
}
STORAGES: list[Callable[[Array], Array]] = [
    np.copy,
    np.asfortranarray,
    lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
    lambda rows: rows[::-1].copy()[::-1],
]


def require_error(code: str, trial: Trial, clients: Any, **arguments: Any) -> None:
    try:
        answer = trial.call(clients, **arguments)
    except ValueError as error:
        found = getattr(error, "code", None)
        require(found == code, f"The error has code {found}, not {code}: {error}")
    else:
        raise Violation(f"The answer is {answer}, not the error {code}.")


@law(*RULES)
def bad_data_costs_only_that_client(trial: Trial) -> None:
    """Clients with NaN, infinity or the wrong layout are named in `rejected`. The rule runs on the
    rest, with f lowered only as far as it must be, or raises `too_few_survivors`."""
    rows, arguments = draw_input(trial)
    positions, faults = st.integers(0, len(rows) - 1), st.sampled_from(list(FAULTS))
    bad = trial.draw(st.dictionaries(positions, faults, min_size=1, max_size=3))
    models = [FAULTS[bad[at]](w) if at in bad else {"w": w} for at, w in enumerate(rows)]
    good = [at for at in range(len(rows)) if at not in bad]
    remaining, like = _for_survivors(trial.operation, arguments, good), {"w": rows[0]}
    if remaining is None:
        require_error("too_few_survivors", trial, models, like=like, **arguments)
        return
    result, alone = trial.call(models, like=like, **arguments), trial.call(rows[good], **remaining)
    require(sorted(result.rejected) == sorted(bad), f"Rejected {result.rejected}, not {bad}.")
    require(result.f == remaining.get("f"), f"f is {result.f}, not {remaining.get('f')}.")
    same_clients = result.kept == tuple(good[row] for row in alone.kept)
    same = same_clients and np.array_equal(result.value["w"], alone.value)
    require(same, f"The result is {result}, but the survivors alone give {alone}.")


def _for_survivors(operation: str, arguments: Arguments, good: list[int]) -> Arguments | None:
    remaining = dict(arguments)
    if len(good) < strategies.fewest_clients(operation):
        return None
    if bound := RULES[operation].bound:
        remaining["f"] = min(arguments["f"], bound.largest_f(len(good)))
    if "m" in arguments:
        remaining["m"] = min(arguments["m"], len(good))
    if "weights" in arguments:
        remaining["weights"] = [arguments["weights"][position] for position in good]
    return remaining if any(remaining.get("weights", [1])) else None


@law(*RULES)
def models_are_their_flattened_vectors(trial: Trial) -> None:
    """Lists and mappings of arrays, in any key order, give what the flat array gives. An integer
    buffer sways no choice, and becomes the lower median over the kept clients."""
    rows, arguments = draw_whole_numbers(trial)
    counters = trial.draw(strategies.GENERATORS).integers(-(2**62), 2**62, len(rows))
    lists = trial.draw(strategies.as_tensors(rows))
    for tensors, counter in zip(lists, counters, strict=True):
        tensors.append(np.array(counter))
    keys: list[Any] = list(range(len(lists[0])))
    models: list[Any] = lists
    if trial.draw(st.booleans()):
        keys = [f"layer{index}" for index in keys]
        pairs = [trial.draw(st.permutations([*zip(keys, own, strict=True)])) for own in lists]
        models = [dict(own) for own in pairs]
    result, flat = trial.call(models, **arguments), trial.call(rows, **arguments)
    require(result.kept == flat.kept, f"Kept {result.kept}, but of the flat array {flat.kept}.")
    *parameters, counter = tensors = [result.value[key] for key in keys]
    layouts = [[(t.shape, t.dtype) for t in model] for model in (tensors, lists[0])]
    require(layouts[0] == layouts[1], f"The value's layout is {layouts[0]}, not {layouts[1]}.")
    vector = np.concatenate([tensor.ravel() for tensor in parameters])
    require(np.array_equal(vector, flat.value), f"The value is {vector}, not {flat.value}.")
    ranked = sorted(counters[list(result.kept)]) or [0]
    require(counter == ranked[(len(ranked) - 1) // 2], f"The buffer is {counter}, of {ranked}.")


@law(*RULES)
def inputs_are_left_alone(trial: Trial) -> None:
    """Inputs are never changed, even when strided, and the value shares no memory with them."""
    rows, arguments = draw_input(trial)
    stored = trial.draw(st.sampled_from(STORAGES))(rows)
    result = trial.call(stored, **arguments)
    require(stored.tobytes() == rows.tobytes(), f"The input became {stored}.")
    require(not np.shares_memory(result.value, stored), "The value is a view of the input.")
    require_value(trial, rows, arguments, result)


@law(*RULES)
def mistakes_are_errors(trial: Trial) -> None:
    """No clients, an f that is too large, and bad weights or settings each raise their code."""
    rows, arguments = draw_whole_numbers(trial)
    rule, n = RULES[trial.operation], len(rows)
    require_error("no_clients", trial, rows[:0], **arguments)
    mistakes: list[tuple[str, Arguments]] = []
    if rule.bound:
        mistakes += [("too_few_clients", {"f": rule.bound.largest_f(n) + 1})]
        mistakes += [("bad_parameter", {"f": f}) for f in (-1, 0.5)]
    if rule.weighted:
        weights = [[bad] + [1] * (n - 1) for bad in (-1, np.nan, np.inf)] + [[0] * n, [1] * (n + 1)]
        mistakes += [("bad_weights", {"weights": bad}) for bad in weights]
    if trial.operation == "multi_krum":
        mistakes += [("bad_parameter", {"m": m}) for m in (0, n + 1)]
    if "mode" in arguments:
        mistakes += [("bad_parameter", {"mode": "fast"})]
    for code, mistake in mistakes:
        require_error(code, trial, rows, **(arguments | mistake))
