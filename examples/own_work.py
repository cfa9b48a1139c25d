"""Your network, your data, your defence and your attack, beside fedspec's own."""

import numpy as np
from sklearn.datasets import make_classification
from torch import nn

from fedspec import simulation


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(32, 3)

    def forward(self, x):
        return self.head(self.body(x))


def shortest_half(updates):
    """A defence: from the (clients, parameters) matrix of updates to the one that is applied."""
    order = np.argsort(np.linalg.norm(updates, axis=1))
    return updates[order[: len(updates) // 2]].mean(axis=0)


def overshoot(honest, own):
    """An attack: from the honest updates and the attackers' own to what the attackers send."""
    return -10 * honest.mean(axis=0)


x, y = make_classification(2500, n_informative=10, n_classes=3, class_sep=2, random_state=0)
summary = simulation.run(
    Net,
    train=(x[:2000], y[:2000]),
    test=(x[2000:], y[2000:]),
    defence=["mean", "median", shortest_half],
    attack=overshoot,
    malicious=0.3,
    alpha=5,
    rounds=10,
    out="runs/own-work",
)
for run in summary.runs:
    print(f"{run.defence}: accuracy {run.accuracy:.2f}")
