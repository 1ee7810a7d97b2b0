"""Chats with images, up to the model's door: `lancefeed.Trainer` beside TRL's own pipeline."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import datasets
import numpy as np
import torch
import transformers
from trl.trainer.sft_trainer import DataCollatorForVisionLanguageModeling

import lancefeed
from benchmarks import photos

_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
_CHATS, _IMAGE_SHARES = 96, [0.2, 0.7, 0.1]  # of the chats with no image, one and two
_PACK_TOKENS, _PACKS_PER_BATCH, _CHATS_PER_BATCH = 4096, 2, 8  # about the same tokens in a step


def _write(file: Path) -> None:
    rng, jpegs, rows = np.random.default_rng(0), photos.jpegs(), []
    for _ in range(_CHATS):
        images = [jpegs[at] for at in rng.integers(len(jpegs), size=rng.choice(3, p=_IMAGE_SHARES))]
        answer = " ".join(
            rng.choice(["a", "red", "roof", "by", "the", "lake"], int(rng.lognormal(4.5, 0.8)))
        )
        question = [*[{"type": "image"}] * len(images), {"type": "text", "text": "What is this?"}]
        messages = [
            {"role": "user", "content": question},
            {"role": "assistant", "content": [{"type": "text", "text": answer}]},
        ]
        rows.append({"messages": messages, "images": [{"bytes": each} for each in images]})
    table = datasets.Dataset.from_list(rows).cast_column("images", datasets.List(datasets.Image()))
    table.to_parquet(file)


def _epoch(batches: Iterable[dict], count_real: Callable[[dict], int]) -> dict[str, float]:
    started, real, places = time.perf_counter(), 0, 0
    for batch in batches:
        real, places = real + count_real(batch), places + batch["input_ids"].numel()
    return {
        "tokens": real,
        "tokens_per_second": real / (time.perf_counter() - started),
        "padding": 1 - real / places,
    }


def measure(folder: Path, repeats: int) -> dict:
    file, table = folder / "chats.parquet", folder / "chats.lance"
    _write(file)
    command = ["import", file, table, "--chat", "messages", "--processor", _MODEL]
    subprocess.run([sys.executable, "-m", "lancefeed", *command], check=True, capture_output=True)
    processor = transformers.AutoProcessor.from_pretrained(_MODEL)
    rows = lancefeed.Feed(table).shuffle()
    trainer = lancefeed.Trainer(
        torch.nn.Linear(1, 1),
        transformers.TrainingArguments(
            folder / "run", per_device_train_batch_size=_PACKS_PER_BATCH
        ),
        train_dataset=rows.pack(
            ["input_ids", "labels"], _PACK_TOKENS, whole=True, carry=["images"]
        ),
        processing_class=processor,
    )
    ours = trainer.get_train_dataloader()
    theirs = datasets.Dataset.from_parquet(str(file), cache_dir=str(folder / "datasets"))

    def by_trl(workers: int) -> dict[str, float]:
        loader = torch.utils.data.DataLoader(
            theirs,
            _CHATS_PER_BATCH,
            shuffle=True,
            num_workers=workers,
            collate_fn=DataCollatorForVisionLanguageModeling(processor),
        )
        return _epoch(loader, lambda batch: int(batch["attention_mask"].sum()))

    turns = [
        {
            # No chat has token 0, with which packs are padded.
            "lancefeed": _epoch(ours, lambda batch: int(batch["input_ids"].count_nonzero())),
            "trl": max(map(by_trl, (0, 2)), key=lambda each: each["tokens_per_second"]),
        }
        for _ in range(repeats)
    ]
    assert all(turn["lancefeed"]["tokens"] == turn["trl"]["tokens"] for turn in turns), turns
    return {type(processor.image_processor).__name__: turns}
