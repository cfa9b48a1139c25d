"""A hash of a user's code and its constants, which is the same each time their script runs.

Comments and line numbers are no part of it. Installed libraries count by name alone.
"""

import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
BOOKKEEPING = {
    "__doc__",
    "__firstlineno__",
    "__slotnames__",
    "__dataclass_fields__",
    "__builtins__",
}
BOOKKEEPING |= {"__file__", "__cached__", "__loader__", "__spec__", "__path__"}


def fingerprint(thing: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(thing, {}):
        digest.update(b"%d:%b" % (len(piece), piece))
    return digest.hexdigest()[:16]


def _pieces(thing: Any, seen: dict[int, Any]) -> Iterator[bytes]:
    if thing is None or isinstance(thing, str | bytes | int | float | np.generic | torch.dtype):
        yield repr(thing).encode()
    elif isinstance(thing, torch.Tensor) and thing.layout == torch.strided:
        yield f"{thing.dtype}{thing.shape}{thing.requires_grad}".encode()
        yield thing.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()
    elif isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        yield f"{thing.dtype}{thing.shape}".encode() + thing.tobytes()
    elif id(thing) not in seen:
        seen[id(thing)] = thing  # Holding it keeps its id from being used again.
        for part in _parts(thing):
            yield from _pieces(part, seen)


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, Mapping):
        return [part for item in thing.items() if item[0] not in BOOKKEEPING for part in item]
    if isinstance(thing, list | tuple):
        return [len(thing), *thing]
    if isinstance(thing, set | frozenset):
        return sorted(map(fingerprint, thing))
    if isinstance(thing, ModuleType):
        return [thing.__name__, vars(thing) if _is_users(thing.__name__) else None]
    if isinstance(thing, type | FunctionType):
        return [thing.__qualname__, *(_definition(thing) if _is_users(thing.__module__) else [])]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, MethodType | staticmethod | classmethod):
        return [thing.__func__, getattr(thing, "__self__", None)]
    if isinstance(thing, property):
        return [thing.fget]
    return [type(thing), getattr(thing, "__name__", None), getattr(thing, "__dict__", None)]


def _definition(thing: type | FunctionType) -> list[Any]:
    if isinstance(thing, type):
        return [thing.__bases__, vars(thing)]
    read = {name: thing.__globals__.get(name) for name in sorted(_names(thing.__code__))}
    cells = [cell.cell_contents for cell in thing.__closure__ or ()]
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, read]


def _names(code: CodeType) -> set[str]:
    """The global names that the code reads, in the functions within it too."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return own.union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def _is_users(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None) or LIBRARIES[0]
    return module == "__main__" or not (
        file.startswith(LIBRARIES) or f"{module}".startswith("fedspec.")
    )
