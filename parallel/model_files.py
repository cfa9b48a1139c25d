"""Models in safetensors, npz and weights-only torch files."""

import json
import mmap
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.lib.npyio import NpzFile
from safetensors import SafetensorError, safe_open

from fedspec.parallel.atomic import replacing
from fedspec.parallel.tensors import BFLOAT16, TORCH
from fedspec.reference.errors import BadInput, BadParameter
from fedspec.reference.layout import Array

FORMATS = {".safetensors": "safetensors", ".npz": "npz"} | dict.fromkeys(
    (".pt", ".pth", ".bin", ".ckpt"), "torch"
)
DTYPES: dict[str, Any] = {"BF16": BFLOAT16, "BOOL": bool} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind, sizes in {"F": (2, 4, 8), "I": (1, 2, 4, 8), "U": (1, 2, 4, 8)}.items()
    for size in sizes
}
WRAPPERS = ("state_dict", "model_state_dict", "model")
"""Where training scripts put the weights in a checkpoint that holds more."""


class Stored(NamedTuple):
    model: dict[str, Any]
    metadata: Mapping[str, str] = {}
    memory: mmap.mmap | None = None
    """The mapping of the file, if the tensors are views of it."""


def format_of(path: Path) -> str:
    if path.suffix.lower() not in FORMATS:
        raise BadParameter(f"{path} must end in one of {', '.join(FORMATS)}, to show its format.")
    return FORMATS[path.suffix.lower()]


def read_model(path: Path) -> Stored:
    """Raises `BadInput`, which says what is wrong with the file's contents."""
    kind = format_of(path)
    read = {"safetensors": _read_safetensors, "npz": _read_npz, "torch": _read_torch}[kind]
    path.open("rb").close()  # A file that cannot be opened is the caller's mistake.
    try:
        return read(path)
    except (BadInput, MemoryError):
        raise
    except Exception as error:  # Each parser fails in many ways on arbitrary bytes.
        cause = (str(error) or type(error).__name__).splitlines()[0].split(". ")[0]
        raise BadInput(f"is corrupt, or is no {kind} file ({cause})") from error


def _read_safetensors(path: Path) -> Stored:
    """Views of the mapped file. The library checks the header, but would copy each tensor."""
    with safe_open(path, "np") as checked, path.open("rb") as file:
        metadata = checked.metadata() or {}
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        memory, start = _aligned(file)
    model = {}
    for key in header.keys() - {"__metadata__"}:
        if (dtype := header[key]["dtype"]) not in DTYPES:
            raise BadInput(f"holds {dtype} values in tensor {key!r}, which cannot be aggregated")
        first = start + header[key]["data_offsets"][0]
        model[key] = np.ndarray(header[key]["shape"], DTYPES[dtype], memory, first)
    return Stored({key: _as_rules_take(model[key]) for key in sorted(model)}, metadata, memory)


def _aligned(file: Any) -> tuple[mmap.mmap, int]:
    """The rest of the file, and where it starts. Kernels would copy tensors at odd addresses."""
    if file.tell() % 8 == 0:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), file.tell()
    with tempfile.TemporaryFile() as copy:
        copy.write(bytes(8))
        shutil.copyfileobj(file, copy)
        copy.seek(8)
        return _aligned(copy)


def _as_rules_take(array: Array) -> Any:
    """Only a torch tensor can receive a result in bfloat16."""
    if array.dtype != BFLOAT16:
        return array
    import torch

    with warnings.catch_warnings(action="ignore"):  # That it is read-only is no matter.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)


def _read_npz(path: Path) -> Stored:
    with path.open("rb") as file, NpzFile(file, allow_pickle=False) as arrays:
        return Stored(dict(arrays))


def _read_torch(path: Path) -> Stored:
    from pickle import UnpicklingError

    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            found = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except UnpicklingError:
        raise BadInput(
            "is corrupt, or holds objects that could run code. Save only the state_dict()"
        ) from None
    if not isinstance(found, Mapping):
        raise BadInput(f"holds a {type(found).__name__}, not a state dict")
    found = next((found[key] for key in WRAPPERS if isinstance(found.get(key), Mapping)), found)
    for key, value in found.items():
        if not isinstance(key, str) or not torch.is_tensor(value):
            raise BadInput(f"holds a {type(value).__name__} under {key!r}, not a named tensor")
    return Stored(dict(found))


def write_model(path: Path, model: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """Write the file atomically. Only safetensors has room for `metadata`."""
    write = {"safetensors": _write_safetensors, "npz": _write_npz, "torch": _write_torch}
    arrays = {key: np.asarray(TORCH.read(tensor), order="C") for key, tensor in model.items()}
    with replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode
        try:
            write[format_of(path)](draft, arrays, dict(metadata))
        except (SafetensorError, RuntimeError) as error:
            raise OSError(None, f"Writing failed ({error})") from error
        draft.chmod(mode)  # Safetensors would leave it for its owner alone.


def _write_safetensors(path: Path, model: dict[str, Array], metadata: dict[str, str]) -> None:
    if any(array.dtype == BFLOAT16 for array in model.values()):
        from safetensors import torch

        torch.save_file(_tensors(model), path, metadata or None)
    else:
        from safetensors import numpy

        numpy.save_file(model, path, metadata or None)


def _write_npz(path: Path, model: dict[str, Array], _: dict[str, str]) -> None:
    # `numpy.savez` would take a tensor called "file" for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for key, array in model.items():
            if array.dtype == BFLOAT16:
                raise BadParameter("npz cannot hold bfloat16. Write a .safetensors or .pt file.")
            with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                npy.write_array(file, array, allow_pickle=False)


def _write_torch(path: Path, model: dict[str, Array], _: dict[str, str]) -> None:
    import torch

    with path.open("wb") as file:
        torch.save(_tensors(model), file)


def _tensors(model: dict[str, Array]) -> dict[str, Any]:
    import torch

    return {key: torch.as_tensor(_as_rules_take(array)) for key, array in model.items()}
