"""Imports chats with images in their other forms, and makes the mistakes that must be refused."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import lance
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
import transformers
import trl
from PIL import Image

import lancefeed
from lancefeed_core import image_tokens
from lancefeed_server.writing.importing.chats import images
from support import vision
from support.processes import REPOSITORY

os.chdir(folder := Path(sys.argv[1]))
conversations = vision.write_llava(folder, [1, 0, 2, 1])
processor, model = vision.made("smolvlm", "smol")
assert not vision.import_llava(folder, "llava", "smol")
expected = lance.dataset("llava").to_table(["input_ids", "labels", "images"])


def as_hugging_face(messages, files):
    def part(given):
        return {"type": given["type"], "text": given.get("text"), "index": None}

    parts = [each | {"content": list(map(part, each["content"]))} for each in messages]
    return {"messages": parts, "images": [{"bytes": each, "path": None} for each in files]}


records = list(map(as_hugging_face, conversations, expected["images"].to_pylist()))
pyarrow.parquet.write_table(pa.Table.from_pylist(records), "hub.parquet")
chat = "--chat", "messages", "--processor", "smol"
assert not vision.command("import", "hub.parquet", "hub", *chat)
assert lance.dataset("hub").to_table(expected.column_names) == expected
assert not vision.command("import", "hub.parquet", "later")
assert "pass --processor" in vision.command("add", "later", *chat[:2], "--tokenizer", "smol")
assert not vision.command("add", "later", *chat)
assert lance.dataset("later").to_table(["input_ids", "labels"]) == expected.drop_columns("images")
only_tokenizer = *chat[:2], "--tokenizer", "smol", "--on-error", "skip"
assert "pass --processor" in vision.command("import", "hub.parquet", "no", *only_tokenizer)
no_files = "--chat", "conversations", "--processor", "smol"
assert "--files 'images=FOLDER/{image}'" in vision.command("import", "chats.json", "no", *no_files)

given = json.loads(Path("chats.json").read_text())
given[2]["image"].pop()
Path("chats.json").write_text(json.dumps(given))
assert "mark 2 images, and it has 1" in vision.import_llava(folder, "no", "smol")
Path("pictures/3_0.jpg").write_bytes(b"<html>")
assert not vision.import_llava(folder, "skipped", "smol", "--on-error", "skip")
assert lance.dataset("skipped").to_table()["id"].to_pylist() == [0, 1]

# Many sizes have few layouts, and the processor sees one image of each.
stand_ins, seen = images.StandIns(processor, image_tokens.Counting.of(processor)), []
images.stand_in = lambda *given: seen.append(given) or image_tokens.stand_in(*given)
for seed in range(30):
    size = images.upright_size(photo := vision.photo(seed))
    assert stand_ins(photo) == image_tokens.stand_in(processor, size)
assert 1 < len(seen) <= 4


class SFT(lancefeed.Trainer, trl.SFTTrainer):
    pass


def trainer(feed, processor=processor, collator=None, model=model, **sft):
    config = trl.SFTConfig if sft else transformers.TrainingArguments
    plain = {"use_cpu": True, "bf16": False, "learning_rate": 0, "save_strategy": "no"}
    args = config("run", per_device_train_batch_size=4, max_steps=1, **plain, **sft)
    kind = SFT if sft else lancefeed.Trainer
    return kind(model, args, collator, feed, processing_class=processor)


def packed(feed, **options):
    return feed.pack(["input_ids", "labels"], 400, whole=True, **options)


rows = lancefeed.Feed("llava")
other = transformers.AutoProcessor.from_pretrained("smol", image_seq_len=9)
lance.write_dataset(pa.Table.from_pylist(expected.to_pylist()), "unmarked")
unmarked = lancefeed.Feed("unmarked")
for mistaken, message in [
    (trainer(packed(rows)), r'carry=\["images"\]'),
    (trainer(lancefeed.mix([packed(rows), packed(rows, carry="images")], [1, 1])), "Feed lacks"),
    (trainer(rows, processor.tokenizer), "pass processing_class=processor"),
    (trainer(rows, other), "counted by a processor that makes"),
    (trainer(unmarked, other), "image tokens, and the processor makes"),
    (trainer(packed(unmarked)), "the model would get no images"),
    (trainer(rows, max_length=20), "max_length=20 would cut an image in 3 rows"),
]:
    with pytest.raises(ValueError, match=message):
        mistaken.train()


class Leaky(type(model)):
    def forward(self, position_ids=None, **inputs):
        return super().forward(**inputs)


with pytest.raises(ValueError, match="Leaky lets a packed document see"):
    trainer(packed(rows, carry="images"), model=Leaky(model.config)).train()


def own(batch):
    found = [image for row in batch for image in row["images"]]
    assert len(found) == 4 and all(isinstance(each, Image.Image) for each in found)
    return {"input_ids": torch.tensor([[1, 2]]), "labels": torch.tensor([[1, 2]])}


for table in ("llava", "later"):
    by_own = trainer(lancefeed.Feed(table), collator=own)
    by_own.args.remove_unused_columns = False
    assert by_own.train().global_step == 1
lance.write_dataset(pa.table(expected[1:2].columns[:2], ["input_ids", "labels"]), "text")
sources = [packed(lancefeed.Feed("text")), packed(lancefeed.Feed("later"), carry="images")]
assert trainer(lancefeed.mix(sources, [1, 1]), max_length=None).train().global_step == 1

# The guide, as it is written, but for the model.
page = (REPOSITORY / "docs/guides/vision-language.md").read_text().replace("/data/", "guide_")
page = page.replace("HuggingFaceTB/SmolVLM-256M-Instruct", "smol")
page = page.replace("save_steps=100", "use_cpu=True, bf16=False, max_steps=1").replace(
    "4096", "400"
)
model.save_pretrained("smol")
vision.write_llava(folder, [1, 0, 2, 1])
assert not vision.command(*shlex.split(re.search(r"\$ lancefeed (.*)", page)[1]))
exec(re.search(r"# vlm.py.*?(?=```)", page, re.S)[0], names := {})
assert names["trainer"].state.global_step == 1 and "<mark>" in Path("first_step.html").read_text()
