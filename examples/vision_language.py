"""From a folder in LLaVA's format to a fine-tuned SmolVLM. Kill it, and run it again to go on.

    python examples/vision_language.py /tmp/shapes

It draws the pictures itself, and gives the model few tokens for each, so that a CPU will do.
"""

import argparse
import itertools
import json
import subprocess
import sys
from pathlib import Path

import transformers
from PIL import Image, ImageDraw
from transformers.trainer_utils import get_last_checkpoint

import lancefeed

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def write_llava_folder(folder: Path) -> None:
    (folder / "pictures").mkdir(parents=True, exist_ok=True)
    records = []
    for colour, shape, margin in itertools.product(
        ["red", "green", "blue"], ["ellipse", "rectangle"], [20, 40, 60]
    ):
        name, picture = f"{colour}_{shape}_{margin}.png", Image.new("RGB", (256, 192), "white")
        getattr(ImageDraw.Draw(picture), shape)(
            [margin, margin, 256 - margin, 192 - margin], colour
        )
        picture.save(folder / "pictures" / name)
        turns = [("human", "<image>\nWhat is this?"), ("gpt", f"{shape}, {colour}")]
        records.append(
            {"image": name, "conversations": [{"from": a, "value": b} for a, b in turns]}
        )
    (folder / "chats.json").write_text(json.dumps(records))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=6)
    flags = parser.parse_args()
    folder = flags.folder
    table, saved_processor, run = (folder / name for name in ("chats.lance", "processor", "run"))

    processor = transformers.AutoProcessor.from_pretrained(MODEL, do_image_splitting=False)
    if not run.exists():
        write_llava_folder(folder)
        processor.save_pretrained(saved_processor)
        command = ["import", folder / "chats.json", table, "--chat", "conversations"]
        command += [
            "--processor",
            saved_processor,
            "--files",
            f"images={folder}/pictures/{{image}}",
        ]
        subprocess.run([sys.executable, "-m", "lancefeed", *command], check=True)
        run.mkdir()

    rows = lancefeed.Feed(table).shuffle(seed=1)
    packs = rows.pack(["input_ids", "labels"], 192, whole=True, carry=["images"])
    model = transformers.AutoModelForImageTextToText.from_pretrained(MODEL, dtype="float32")
    model.requires_grad_(False).model.text_model.layers[-1].requires_grad_()
    args = transformers.TrainingArguments(
        run,
        per_device_train_batch_size=1,
        max_steps=flags.steps,
        save_steps=2,
        save_total_limit=1,
        logging_steps=1,
        learning_rate=1e-3,
        lr_scheduler_type="constant",
    )
    trainer = lancefeed.Trainer(model, args, train_dataset=packs, processing_class=processor)
    trainer.show(1).save(folder / "first_step.html")
    trainer.train(resume_from_checkpoint=get_last_checkpoint(run))
    losses = [each["loss"] for each in trainer.state.log_history if "loss" in each]
    print("losses:", *(f"{loss:.3f}" for loss in losses))


if __name__ == "__main__":
    main()
