"""Imports the guide's chats and pairs, and prints the losses that runs without lancefeed get."""

import json
import os
import sys
from pathlib import Path

import datasets
import torch
import trl

import lancefeed
from lancefeed._cli import main
from support import chats


def unpacked_losses(feed):
    """Of the same SFT, one conversation at a time and with no Trainer."""
    model, stored = (
        chats.tiny_model(),
        lancefeed.Feed("chats", columns=["_rowid", "input_ids", "labels"]),
    )
    rows = {row["_rowid"]: row for row in stored}
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.05), []
    for step in range(5):
        own = [rows[each] for each in feed.repeat().origins(step)["_rowid"].to_pylist()]
        tokens = sum(int((row["labels"] >= 0).sum()) for row in own)
        inputs = (
            {k: torch.tensor(row[k])[None].long() for k in ("input_ids", "labels")} for row in own
        )
        loss = sum(model(**each, num_items_in_batch=tokens).loss for each in inputs)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 5)
        optimizer.step()
        losses.append(loss.item())
    return losses


os.chdir(sys.argv[1])
chats.save_tokenizer("model", chats.template())
chats.tiny_model().save_pretrained("model")
for name, flags in {"chats": "--chat messages", "pairs": "--chat chosen --chat rejected"}.items():
    main(
        ["import", name + ".jsonl", name, *flags.split(), "--tokenizer", "model"],
        standalone_mode=False,
    )
packs = (
    lancefeed.Feed("chats")
    .shuffle(seed=1)
    .pack(["input_ids", "labels"], 160, whole=True, overlong="split")
)
plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "optim": "sgd"}
steps = {
    "logging_steps": 1,
    "learning_rate": 0.05,
    "max_steps": 5,
    "per_device_train_batch_size": 2,
}
args = trl.DPOConfig("theirs", train_sampling_strategy="sequential", **plain, **steps)
pairs = [json.loads(line) for line in Path("pairs.jsonl").read_text().splitlines()]
order = [
    int(row["_rowid"]) for row in lancefeed.Feed("pairs", columns="_rowid").shuffle(seed=args.seed)
]
trainer = trl.DPOTrainer(
    "model", args=args, train_dataset=datasets.Dataset.from_list([pairs[n] for n in order])
)
trainer.train()
theirs = [each["loss"] for each in trainer.state.log_history if "loss" in each]
print("\n" + json.dumps([unpacked_losses(packs.batch(2)), theirs]))
