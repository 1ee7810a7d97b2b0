"""One of two ranks that train and predict on rows that do not divide evenly. Prints the results."""

import json
import sys

import pytest
import torch
import transformers
from torch.utils.data import DataLoader

import lancefeed


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, id, labels):
        return {"loss": (self.weight * id).mean(), "logits": id * 2}


feed = lancefeed.Feed(sys.argv[1]).with_columns({"labels": "id"})
sizes = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 4}
plain = {"optim": "sgd", "lr_scheduler_type": "constant", "max_grad_norm": 0}
plain["train_sampling_strategy"] = "sequential"
args = transformers.TrainingArguments(
    sys.argv[2], use_cpu=True, num_train_epochs=1, learning_rate=1, **sizes, **plain
)
trainer = lancefeed.Trainer(Model(), args, train_dataset=feed.take(5))
trainer.train()
found = {"weight": trainer.model.weight.item()}
trainer.model.weight.data.fill_(1)
for rows in (9, 14, 16):
    result = trainer.predict(feed.take(rows))
    found[rows] = [result.predictions.tolist(), result.metrics["test_loss"]]


class Seq2Seq(lancefeed.Trainer, transformers.Seq2SeqTrainer):
    pass


generating = Seq2Seq(
    Model(), transformers.Seq2SeqTrainingArguments(sys.argv[2], use_cpu=True, **sizes)
)
assert generating.predict(feed.take(11)).predictions.tolist() == list(range(0, 22, 2))
split = feed.select(["id", "labels"]).batch(8).split(2, args.process_index).to_torch()
for dispatches in (True, False):
    trainer.accelerator.dataloader_config.dispatch_batches = dispatches
    with pytest.raises(ValueError, match="already split.*to_dataloader"):
        list(trainer.accelerator.prepare(DataLoader(split)))
with pytest.raises(ValueError, match="already split.*lancefeed.Trainer"):
    transformers.Trainer(Model(), args, train_dataset=split).train()
loader = trainer.accelerator.prepare(feed.take(9).batch(8, pad_remainder=True).to_dataloader())
found["gathered"] = [trainer.accelerator.gather_for_metrics(b["id"]).tolist() for b in loader]
print(json.dumps(found))
