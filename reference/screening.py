"""The input policy for clients: bad data costs only the client that sent it."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from fedspec.reference.cohort import Cohort, too_few_survivors
from fedspec.reference.errors import BadInput, NoClients, TooManyClients
from fedspec.reference.layout import (
    NUMPY,
    Array,
    Clients,
    Codec,
    Layout,
    Model,
    is_array,
    layout_of,
    unpack,
    unpack_argument,
)

MAX_CLIENTS = 100_000
NOT_FINITE = "holds NaN or infinity"


def screen(clients: Clients, like: Model = None) -> Cohort:
    """Admit the clients that have the right layout and only finite values.

    The right layout is that of `like`, the global model. Without one it is the most common layout,
    and among equally common ones the first to appear. Inputs are never changed.

    Example:
        >>> cohort = screen([[1.0, 2.0], [np.nan, 0.0], [3.0], [4.0, 5.0]])
        >>> cohort.positions
        (0, 3)
        >>> cohort.rejected[1]
        'holds NaN or infinity'
        >>> cohort.rejected[2]
        'the array is float64 of shape (1,), not float64 of shape (2,)'
    """
    cohort = screen_layouts(clients, like)
    return screen_values(cohort, np.asarray(np.isfinite(cohort.matrix()).all(axis=1)))


def screen_values(cohort: Cohort, finite: Array) -> Cohort:
    return cohort.without(dict.fromkeys(np.flatnonzero(~finite).tolist(), NOT_FINITE))


def screen_layouts(clients: Clients, like: Model = None, codec: Codec = NUMPY) -> Cohort:
    """The first half of `screen`, which reads no values and copies no float tensor."""
    if stacked := is_array(clients):
        if len(clients.shape) < 2 and clients.shape != (0,):
            raise _not_a_matrix()
    elif isinstance(clients, Mapping | str | bytes) or not isinstance(clients, Iterable):
        raise BadInput(
            f"clients is a {type(clients).__name__}. Pass an (n, d) array or a list of models."
        )
    else:
        clients = list(clients)
    if len(clients) == 0:
        raise NoClients("There are no clients. Pass at least one.")
    require_at_most(MAX_CLIENTS, len(clients), "fedspec")
    if stacked and like is None:
        return cohort_of_rows(clients, codec)
    return _screen_models(list(clients), like, codec)


def cohort_of_rows(array: Clients, codec: Codec) -> Cohort:
    """The rows of one array, which cannot differ in layout."""
    _, (stack,) = unpack_argument(array, "clients", codec)
    layout = layout_of("bare array", (None, stack.shape[1:], stack.dtype))
    return Cohort(layout, array, codec, [stack], range(len(stack)), {})


def _screen_models(models: list[Model], like: Model, codec: Codec) -> Cohort:
    layout = None if like is None else unpack_argument(like, "like", codec)[0]
    layouts: dict[int, Layout] = {}
    tensors, rejected = {}, {}
    for position, model in enumerate(models):
        try:
            layouts[position], tensors[position] = unpack(model, codec)
        except BadInput as error:
            rejected[position] = str(error)
    if not layouts:
        raise too_few_survivors(rejected, "any rule needs one")
    layout = layout or _most_common(layouts.values())
    rejected |= {at: own.difference(layout) for at, own in layouts.items() if own != layout}
    positions = tuple(position for position in layouts if position not in rejected)
    stacks = list(zip(*(tensors[position] for position in positions), strict=True))
    template = models[positions[0]] if like is None else like
    return Cohort(layout, template, codec, stacks, positions, dict(sorted(rejected.items())))


def _most_common(layouts: Iterable[Layout]) -> Layout:
    votes = Counter(layout for layout in layouts if layout.size)
    if not votes:
        raise BadInput("No client has float parameters. Give each at least one float tensor.")
    layout = max(votes, key=votes.__getitem__)
    if layout.form == "bare array" and layout.slots[0].shape == ():
        raise _not_a_matrix()
    return layout


def _not_a_matrix() -> BadInput:
    return BadInput(
        "clients is one vector, which could be one model or n scalars. Pass an (n, d) array: "
        "shape (1, d) for one client, or (n, 1) for scalar clients."
    )


def require_at_most(limit: int, n: int, name: str) -> None:
    if n > limit:
        raise TooManyClients(
            f"There are {n:,} clients, and {name} takes at most {limit:,}. "
            "If the array has one client a column, transpose it."
        )
