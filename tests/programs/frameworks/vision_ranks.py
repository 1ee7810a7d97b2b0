"""Trains on chats of which few have an image. Prints the losses, and the rows of each step."""

import json
import os
import sys
from pathlib import Path

import transformers
from transformers.trainer_utils import get_last_checkpoint

import lancefeed
from support import vision

folder, processes = Path(sys.argv[1]), int(os.environ.get("WORLD_SIZE", 1))
processor, _ = vision.made("qwen", folder / f"processor{os.environ.get('RANK')}")
if not (table := folder / "chats.lance").exists():
    vision.write_llava(folder, [1, 0, 0, 0, 0, 2, 0, 0, 0, 0])
    assert not vision.import_llava(folder, table, folder / "processorNone")
rows = lancefeed.Feed(table).shuffle(seed=1)
packs = rows.pack(["input_ids", "labels"], 380, whole=True, carry=["images"])
found = {}
for name, feed in {"rows": rows, "packs": packs}.items():
    _, model = vision.made("qwen", folder / f"processor{os.environ.get('RANK')}")
    args = transformers.TrainingArguments(
        folder / sys.argv[2] / name,
        use_cpu=True,
        ddp_backend="gloo" if processes > 1 else None,
        ddp_find_unused_parameters=False,
        per_device_train_batch_size=4 // processes,
        num_train_epochs=2,
        optim="sgd",
        learning_rate=0.1,
        logging_steps=1,
        save_steps=1,
    )
    last = get_last_checkpoint(args.output_dir) if os.path.isdir(args.output_dir) else None
    trainer = lancefeed.Trainer(model, args, train_dataset=feed, processing_class=processor)
    before = trainer.origins(2)
    steps = range(1, trainer.train(last).global_step + 1)
    assert before == trainer.origins(2) and "<mark>Thing" in trainer.show(2)._repr_html_()
    ids = [trainer.origins(step)["_rowid"].to_pylist() for step in steps]
    epochs = [feed.batch(4).epoch(epoch) for epoch in range(2)]
    assert ids == [e.origins(step)["_rowid"].to_pylist() for e in epochs for step in range(len(e))]
    found[name] = [each["loss"] for each in trainer.state.log_history if "loss" in each]
print(json.dumps(found))
