"""Checks GPT-2's loss on packed rows, and prints whether a collator gets plain rows."""

import sys

import pytest
import torch
import transformers

import lancefeed

rows = lancefeed.Feed(sys.argv[1])
config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=2, n_head=2)
config.initializer_range = 0.5
model = transformers.GPT2LMHeadModel(config).eval()
documents = [torch.tensor([[*row["tokens"], 2]]) for row in rows]
losses = [model(d, labels=d).loss.item() * (d.numel() - 1) for d in documents]
alone = sum(losses) / sum(d.numel() - 1 for d in documents)
args = transformers.TrainingArguments(sys.argv[2], use_cpu=True, max_steps=2)
packed = rows.pack("tokens", 16, eos=2, whole=True)
assert 1 < len(packed) < len(documents)
trainer = lancefeed.Trainer(model, args, train_dataset=packed.repeat(), eval_dataset=packed)
assert trainer.evaluate()["eval_loss"] == pytest.approx(alone, rel=1e-5)
trainer.train()
model.config.use_cache = True
with pytest.raises(ValueError, match="see the one before it"):
    trainer.evaluate()

seen = []


def collate(batch):
    seen.extend(batch)
    return {"input_ids": documents[0], "labels": documents[0]}


args.remove_unused_columns, args.train_sampling_strategy = False, "sequential"
lancefeed.Trainer(model, args, collate, rows).train()
print(seen[0] == {"tokens": [3, 4, 5], "text": "é", "label": 1})
