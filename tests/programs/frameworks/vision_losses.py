"""Checks that chats with images give the tokens and the loss that they do one by one."""

import sys
from pathlib import Path

import lance
import pytest
import torch
import transformers
import trl

import lancefeed
from support import vision

folder = Path(sys.argv[1])
conversations = vision.write_llava(folder, [1, 0, 2, 1, 0, 0, 3, 1, 1])


class SFT(lancefeed.Trainer, trl.SFTTrainer):
    pass


def losses(kind, model, processor, feed):
    """Those of one training step on all the rows, and of an evaluation in several batches."""
    config = trl.SFTConfig if kind is SFT else transformers.TrainingArguments
    args = config(
        folder,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        learning_rate=0,
        num_train_epochs=1,
        per_device_train_batch_size=3,
        gradient_accumulation_steps=3,
        per_device_eval_batch_size=2 if "positions" in feed.schema.names else 9,
    )
    trainer = kind(model, args, None, feed, feed, processing_class=processor)
    return [trainer.train().training_loss, trainer.evaluate()["eval_loss"]]


for kind in sys.argv[2:]:
    processor, model = vision.made(kind, folder / kind)
    table = folder / f"{kind}.lance"
    assert not vision.import_llava(folder, table, folder / kind)
    total = effect = count = 0
    for row, messages in zip(
        lance.dataset(table).to_table().to_pylist(), conversations, strict=True
    ):
        inputs = processor.apply_chat_template(
            [messages], tokenize=True, return_dict=True, return_tensors="pt"
        )
        assert inputs["input_ids"].tolist() == [row["input_ids"]], kind
        trained = processor.decode([each for each in row["labels"] if each >= 0]).strip()
        assert trained.startswith(f"Thing {row['id']}.<") and "?" not in trained, trained
        labels = {"labels": torch.tensor([row["labels"]])}
        tokens = int((labels["labels"] >= 0).sum())
        loss = model(**inputs, **labels).loss.item()
        blind = model(input_ids=inputs["input_ids"], **labels).loss.item()
        total, count = total + loss * tokens, count + tokens
        effect = max(effect, abs(blind / loss - 1))
    assert effect > 1e-3, kind  # So the images count.
    rows = lancefeed.Feed(table)
    length = 2 * rows.summary("input_ids_length")["input_ids_length"]["max"]
    packs = rows.shuffle().pack(["input_ids", "labels"], length, whole=True, carry=["images"])
    assert 1 < len(packs) < 6
    for trainer in (lancefeed.Trainer, SFT):
        found = [losses(trainer, model, processor, feed) for feed in (rows, packs)]
        assert found == [pytest.approx([total / count] * 2, rel=2e-5)] * 2, (
            kind,
            found,
            total / count,
        )
