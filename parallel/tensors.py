"""Torch tensors as NumPy views, and back. Torch is used only if the caller has imported it."""

import sys
from typing import Any

import numpy as np

from fedspec.reference.errors import BadInput
from fedspec.reference.layout import Array, Codec, Slot

BFLOAT16 = np.dtype([("bfloat16", np.int16)])
"""NumPy has no bfloat16, so its bits travel under this name."""


def _is_tensor(thing: Any) -> bool:
    return "torch" in sys.modules and isinstance(thing, sys.modules["torch"].Tensor)


class TorchCodec(Codec):
    def read(self, tensor: Any) -> Array:
        if not _is_tensor(tensor):
            already_read = isinstance(tensor, np.ndarray) and tensor.dtype == BFLOAT16
            return np.asarray(tensor) if already_read else super().read(tensor)
        torch = sys.modules["torch"]
        try:
            if tensor.dtype == torch.bfloat16:
                return np.asarray(tensor.view(torch.int16).numpy(force=True)).view(BFLOAT16)
            return super().read(tensor.numpy(force=True))
        except (TypeError, RuntimeError) as error:
            raise BadInput(f"is not a dense tensor of real numbers ({error})") from error

    def write(self, values: Array, slot: Slot, original: Any) -> Any:
        if not _is_tensor(original):
            return super().write(values, slot, original)
        torch = sys.modules["torch"]
        if slot.dtype == BFLOAT16:
            return torch.from_numpy(values.reshape(slot.shape)).to(original.device, torch.bfloat16)
        return torch.from_numpy(super().write(values, slot, original)).to(original.device)


TORCH = TorchCodec()
