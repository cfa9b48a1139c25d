"""An ordinary ClientApp, which knows nothing of fedspec."""

from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from digits_app import task

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    node = context.node_config
    first = task.TESTED + task.TRUSTED + node["partition-id"]
    x, y = task.load(slice(first, None, node["num-partitions"]))
    sent = {key: array.numpy() for key, array in message.content["arrays"].items()}
    model = task.train(sent, x, y)
    if node.get("poisoned"):
        model = {key: sent[key] - 10 * (model[key] - sent[key]) for key in model}
    arrays = ArrayRecord({key: Array(tensor) for key, tensor in model.items()})
    content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": len(y)})})
    return Message(content, reply_to=message)
