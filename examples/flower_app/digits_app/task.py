"""The data and the model. NumPy alone keeps a node's start-up short."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

CLASSES, PIXELS, TESTED, TRUSTED = 10, 64, 300, 100
Model = dict[str, np.ndarray]


def load(chosen: slice) -> tuple[np.ndarray, np.ndarray]:
    """Some of scikit-learn's digits. The server has the first few, and the nodes share the rest."""
    file = Path(find_spec("sklearn").origin).parent / "datasets/data/digits.csv.gz"
    table = np.random.default_rng(0).permutation(np.loadtxt(file, np.float32, delimiter=","))
    return table[chosen, :PIXELS] / 16, table[chosen, PIXELS].astype(int)


def new_model() -> Model:
    return {
        "weight": np.zeros((CLASSES, PIXELS), np.float32),
        "bias": np.zeros(CLASSES, np.float32),
    }


def logits(model: Model, x: np.ndarray) -> np.ndarray:
    return x @ model["weight"].T + model["bias"]


def train(model: Model, x: np.ndarray, y: np.ndarray, steps: int = 50) -> Model:
    for _ in range(steps):
        scores = logits(model, x)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        error = odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES, dtype=np.float32)[y]
        model = {
            "weight": model["weight"] - error.T @ x / len(y),
            "bias": model["bias"] - error.mean(0),
        }
    return model


class Trusted:
    """What `anchored` needs of the server's clean examples. For torch, use `TrustedExamples`."""

    output_keys = ("weight", "bias")

    def __init__(self) -> None:
        self.inputs, self.labels = load(slice(TESTED, TESTED + TRUSTED))

    def logits(self, model: Model) -> np.ndarray:
        return logits(model, self.inputs)
