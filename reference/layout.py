"""Models as vectors: the layout of a model's tensors, and flattening (FedLAD, section 3.3.3)."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedspec.reference.errors import BadInput

Array = NDArray[Any]
Model = Any
"""A bare array, a mapping of arrays, or a list of arrays."""
Clients = Any
"""An (n, d) array with one client a row, or a list of models."""
Form = Literal["bare array", "mapping", "list"]


class Slot(NamedTuple):
    """The place of one tensor in a model."""

    key: Hashable
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def is_buffer(self) -> bool:
        """Integer and boolean tensors, such as batch counters, are not parameters."""
        return self.dtype.kind in "biu"

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype.names[0] if self.dtype.names else self.dtype} of shape {self.shape}"


@dataclass(frozen=True)
class Layout:
    """The keys, shapes and dtypes of a model. A mapping's slots are sorted by key."""

    form: Form
    slots: tuple[Slot, ...]

    @cached_property
    def buffers(self) -> tuple[bool, ...]:
        return tuple(slot.is_buffer for slot in self.slots)

    @cached_property
    def size(self) -> int:
        """d, the number of float parameters."""
        return sum(slot.size for slot in self.slots if not slot.is_buffer)

    @cached_property
    def eps(self) -> float:
        """The rounding of the coarsest float tensor; half precision counts as float32."""
        narrow = any(slot.dtype.itemsize < 8 for slot in self.slots if not slot.is_buffer)
        return float(np.finfo(np.float32 if narrow else np.float64).eps)

    def difference(self, expected: "Layout") -> str:
        """The first way in which this layout departs from another."""
        if self.form != expected.form:
            return f"is a {self.form}, not a {expected.form}"
        own = {slot.key: slot for slot in self.slots}
        for slot in expected.slots:
            name = "the array" if slot.key is None else f"tensor {slot.key!r}"
            if slot.key not in own:
                return f"lacks {name}"
            if (found := own.pop(slot.key)) != slot:
                return f"{name} is {found}, not {slot}"
        return f"has unexpected tensors {list(own)}"


class Codec:
    """How one tensor becomes a NumPy array and back. `parallel` extends this to torch."""

    def read(self, tensor: Any) -> Array:
        try:
            array = np.asarray(tensor)
        except (TypeError, ValueError, RuntimeError) as error:
            raise BadInput(f"is not an array of numbers ({error})") from error
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
            raise BadInput(f"holds {array.dtype} values, not real numbers of at most 64 bits")
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))

    def write(self, values: Array, slot: Slot, original: Any) -> Any:
        """`values` as the kind of tensor that `original` is."""
        return np.asarray(values, dtype=slot.dtype).reshape(slot.shape)


NUMPY = Codec()


def is_array(thing: Any) -> bool:
    return hasattr(thing, "shape") and not isinstance(thing, np.generic)


def unpack(model: Model, codec: Codec = NUMPY) -> tuple[Layout, list[Array]]:
    """A model's layout, and its tensors in that layout's order."""
    if isinstance(model, Mapping):
        return _unpacked("mapping", {key: model[key] for key in sorted(model, key=str)}, codec)
    if isinstance(model, (list, tuple)) and any(map(is_array, model)):
        return _unpacked("list", dict(enumerate(model)), codec)
    array = codec.read(model)
    array = array.astype(np.float64) if array.dtype.kind in "biu" else array
    return layout_of("bare array", (None, array.shape, array.dtype)), [array]


def _unpacked(form: Form, model: dict[Any, Any], codec: Codec) -> tuple[Layout, list[Array]]:
    tensors = [*map(codec.read, model.values())]
    slots = [(key, own.shape, own.dtype) for key, own in zip(model, tensors, strict=True)]
    return layout_of(form, *slots), tensors


@lru_cache(maxsize=32)
def layout_of(form: Form, *slots: tuple[Hashable, tuple[int, ...], np.dtype[Any]]) -> Layout:
    """The same object for every client and every round, so that its facts are worked out once."""
    return Layout(form, tuple(Slot(*slot) for slot in slots))


def pack(
    vector: Array, buffers: Sequence[Array], layout: Layout, like: Model, codec: Codec = NUMPY
) -> Model:
    """The model of `like`'s form with the given parameters and buffers."""
    if layout.form == "bare array":
        return codec.write(vector, layout.slots[0], like)
    tensors, start, next_buffer = {}, 0, iter(buffers)
    for slot in layout.slots:
        if slot.is_buffer:
            values = next(next_buffer)
        else:
            values, start = vector[start : start + slot.size], start + slot.size
        tensors[slot.key] = codec.write(values, slot, like[slot.key])
    return {key: tensors[key] for key in like} if layout.form == "mapping" else [*tensors.values()]


def flatten(model: Model) -> Array:
    """A model's float parameters as one vector.

    Each tensor is read in C order. A list's tensors follow one another as given, and a mapping's
    by sorted key, so that key order never matters. Integer and boolean buffers are left out.

    Example:
        >>> flatten({"w": np.array([[1.0, 2.0], [3.0, 4.0]]), "b": np.array([0.5]), "steps": 7})
        array([0.5, 1. , 2. , 3. , 4. ])

    Source: FedLAD, section 3.3.3, which says nothing of key order or buffers.
    """
    layout, tensors = unpack_argument(model, "the model")
    return np.concatenate(
        [t.ravel() for slot, t in zip(layout.slots, tensors, strict=True) if not slot.is_buffer]
    )


def unflatten(vector: Array, like: Model) -> Model:
    """The inverse of `flatten`. Keys, shapes, dtypes and buffers come from `like`.

    Example:
        >>> unflatten(np.array([1.0, 2.0, 3.0]), like=[np.zeros((2, 1)), np.zeros(1)])[1]
        array([3.])
    """
    layout, tensors = unpack_argument(like, "like")
    if np.shape(vector) != (layout.size,):
        raise BadInput(f"like has {layout.size} parameters, but the vector is {np.shape(vector)}.")
    buffers = [t.copy() for slot, t in zip(layout.slots, tensors, strict=True) if slot.is_buffer]
    return pack(np.array(vector), buffers, layout, like)


def unpack_argument(model: Model, name: str, codec: Codec = NUMPY) -> tuple[Layout, list[Array]]:
    """`unpack` for a model that is the caller's own, so that a fault in it is an error."""
    try:
        layout, tensors = unpack(model, codec)
    except BadInput as error:
        raise BadInput(f"{name} {error}.") from error
    if layout.size == 0:
        raise BadInput(f"{name} has no float parameters. Give it at least one float tensor.")
    return layout, tensors
