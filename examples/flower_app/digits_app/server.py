"""An ordinary ServerApp, but for the line that makes the strategy."""

import time

from flwr.app import Array, ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp

from digits_app import task
from fedspec.flower import Defended

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    while len(list(grid.get_node_ids())) < config["nodes"]:
        time.sleep(1)
    strategy = Defended(config["defence"], trusted=task.Trusted(), fraction_evaluate=0)
    start = ArrayRecord({key: Array(tensor) for key, tensor in task.new_model().items()})
    strategy.start(grid, start, config["rounds"], config["timeout"], evaluate_fn=evaluate)


def evaluate(number: int, arrays: ArrayRecord) -> MetricRecord:
    x, y = task.load(slice(task.TESTED))
    predicted = task.logits({key: array.numpy() for key, array in arrays.items()}, x).argmax(axis=1)
    return MetricRecord({"accuracy": float((predicted == y).mean())})
