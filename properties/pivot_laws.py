"""Laws of `pivots`, `rank` and `rref`."""

from fractions import Fraction
from typing import Any

import numpy as np
from hypothesis import strategies as st

from fedspec import reference
from fedspec.properties import strategies
from fedspec.properties.known_pivots import known_pivots
from fedspec.properties.law import Trial, law, require
from fedspec.properties.runner import EXCUSED
from fedspec.reference.exact import as_fractions
from fedspec.reference.layout import Array, unpack
from fedspec.reference.numerical import CAP, eliminate_numerical
from fedspec.reference.rref import MODES

NEAR_THRESHOLD = "near the threshold"
ANY_CLIENTS = st.one_of(known_pivots().map(lambda known: known.clients), strategies.clients())


def ask(trial: Trial, clients: Array, mode: str) -> Any:
    """What the operation says of the clients' pivots: the pivots, or for `rank` their number."""
    if trial.operation == "rref":
        return trial.call(clients.T, mode=mode)[1]
    answer = trial.call(clients, mode=mode)
    return answer.kept if trial.operation == "fedlad" else answer


def as_answer(trial: Trial, pivots: tuple[int, ...]) -> Any:
    return len(pivots) if trial.operation == "rank" else pivots


def near_threshold(clients: Array) -> bool:
    """Whether some residual lies within a factor of 4 of its threshold."""
    eps = unpack(clients)[0].eps
    strict, lax = (eliminate_numerical(clients.T, eps, leeway=by).columns for by in (1 / 4, 4))
    return strict != lax


@law("pivots", "rank", "rref")
def pivot_equivalence(trial: Trial) -> None:
    """In every mode it gives the reference's pivots. In `numerical`, examples with a residual
    within a factor of 4 of the threshold are counted, and at most 1% of all may differ there."""
    clients, mode = trial.draw(ANY_CLIENTS), trial.draw(st.sampled_from(MODES))
    answer, expected = ask(trial, clients, mode), as_answer(trial, reference.pivots(clients, mode))
    if mode == "numerical" and near_threshold(clients):
        trial.count(NEAR_THRESHOLD)
        if answer != expected:
            trial.count(EXCUSED)
    else:
        require(answer == expected, f"The answer is {answer}, and the reference's is {expected}.")


@law("pivots", "rank", "rref", "fedlad")
def finds_planted_pivots(trial: Trial) -> None:
    """It finds the pivots of clients built from copies, combinations, zeros, near-dependence, a
    large offset, wild scales, n > d, and differences in the last coordinate alone."""
    known = trial.draw(known_pivots())
    for mode, pivots in known.pivots.items():
        answer, expected = ask(trial, known.clients, mode), as_answer(trial, pivots)
        require(answer == expected, f"The answer is {answer}, not {expected}.")


@law("rref")
def exact_matches_sympy(trial: Trial) -> None:
    """In `exact`, the reduced matrix and its pivots are SymPy's."""
    import sympy  # Slow to import, and needed by no other law.

    matrix = trial.draw(ANY_CLIENTS).T
    expected, pivots = sympy.Matrix(as_fractions(matrix).tolist()).rref()
    reduced, found = trial.call(matrix, mode="exact")
    require(found == pivots, f"The pivots are {found}, and SymPy's are {pivots}.")
    entries = [[Fraction(entry.p, entry.q) for entry in row] for row in expected.tolist()]
    require(reduced.tolist() == entries, f"The reduced matrix is {reduced}, not {expected}.")


@law("rref")
def reduced_form_rebuilds_the_matrix(trial: Trial) -> None:
    """In `numerical`, the result is in reduced echelon form, and the pivot columns times it give
    back each column to within the tolerance's cap."""
    (n, d), dtype = trial.draw(strategies.shapes()), trial.draw(strategies.DTYPES)
    family = trial.draw(st.sampled_from([strategies.whole_numbers, strategies.trained]))
    matrix = trial.draw(family((n, d), dtype))
    reduced, pivots = trial.call(matrix)
    rank, columns = len(pivots), list(pivots)
    require(reduced.shape == (n, d), f"The reduced matrix has shape {reduced.shape}.")
    require((reduced[:, columns] == np.eye(n, rank)).all(), f"No identity in {reduced}.")
    leading = [int(np.flatnonzero(row)[0]) for row in reduced if row.any()]
    require(leading == sorted(columns), f"The rows of {reduced} do not start at {pivots}.")
    errors = np.abs(matrix[:, columns].astype(np.float64) @ reduced[:rank] - matrix)
    sizes = np.abs(matrix).max(axis=0).astype(np.float64)
    require((errors <= CAP * sizes).all(), f"Rebuilding is off by {errors.max()}.")


@law("rank")
def rank_ignores_order_and_transposition(trial: Trial) -> None:
    """In `exact`, rank is the same for any order of the clients, and for the transpose."""
    clients = trial.draw(ANY_CLIENTS)
    order = trial.draw(st.permutations(range(len(clients))))
    ranks = [trial.call(rows, mode="exact") for rows in (clients, clients[order], clients.T)]
    require(len(set(ranks)) == 1, f"As given, shuffled and transposed, the ranks are {ranks}.")


@law("pivots")
def later_clients_change_nothing(trial: Trial) -> None:
    """Whether a client is a pivot depends only on the clients before it."""
    known = trial.draw(known_pivots())
    mode, stop = trial.draw(st.sampled_from(MODES)), trial.draw(st.integers(1, len(known.clients)))
    whole, prefix = (trial.call(rows, mode=mode) for rows in (known.clients, known.clients[:stop]))
    require(prefix == tuple(at for at in whole if at < stop), f"{prefix} does not start {whole}.")
