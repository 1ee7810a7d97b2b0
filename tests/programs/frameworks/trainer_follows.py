"""Resumes a loader and a Trainer on a table that has grown. Prints the rows of each."""

import json
import os
import sys
from itertools import islice

import torch
import transformers

import lancefeed
from support.arrays import flat, ids
from support.growing import Growing
from support.trainers import Model

os.chdir(sys.argv[1])
table, budget = Growing("rows", 40), {"bucket_by": "tokens", "boundaries": [3, 9], "budget": 24}
loader = table.feed().shuffle().batch(4).to_dataloader()
loaded = flat(ids(islice(loader, 3)))
state, seen, widths = loader.state_dict(), [], set()


def collated(rows):
    widths.update(len(row["tokens"]) for row in rows)
    return {"id": torch.tensor([row["id"] for row in rows])}


def train(stop, checkpoint=None):
    class Stopping(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save = control.should_training_stop = state.global_step == stop

    options = {"gradient_accumulation_steps": 2, "remove_unused_columns": False}
    args = transformers.TrainingArguments("run", use_cpu=True, num_train_epochs=2, **options)
    feed = table.feed(columns=["id", "tokens"]).shuffle().batch(2, **budget)
    given = {"data_collator": collated, "callbacks": [Stopping()], "follow": True}
    trainer = lancefeed.Trainer(Model(seen), args, train_dataset=feed, **given)
    inputs_of = trainer.training_step

    def step(model, inputs, *rest):
        loss = inputs_of(model, inputs, *rest)
        seen[-1] *= bool(inputs.weight)  # a part with no rows of its own counts for nothing
        return loss

    trainer.training_step = step
    trainer.train(checkpoint)


train(4)
table.append(21)
train(None, "run/checkpoint-4")
loader = table.feed().shuffle().batch(4).to_dataloader(follow=True)
loader.load_state_dict(state)
loaded += [key for _ in range(2) for batch in loader for key in batch["id"].tolist()]
print("\n" + json.dumps([loaded, flat(seen), sorted(widths)]))
