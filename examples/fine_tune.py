"""From text files to a fine-tuned distilgpt2. Kill it at any time, and run it again to go on.

    python examples/fine_tune.py /tmp/tuning

The text is Python's own help. Under `torchrun`, run it once by itself first, to import the text.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import transformers
from transformers.trainer_utils import get_last_checkpoint

import lancefeed
from tokenizing import paragraphs

MODEL, EOS = "distilbert/distilgpt2", 50_256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=40)
    flags = parser.parse_args()
    texts, table, run = (flags.folder / name for name in ("help.jsonl", "help.lance", "run"))

    if not run.exists():
        flags.folder.mkdir(parents=True, exist_ok=True)
        texts.write_text("".join(json.dumps({"text": text}) + "\n" for text in paragraphs()))
        command = ["import", texts, table, "--tokenize", "text", "--tokenizer", MODEL]
        subprocess.run([sys.executable, "-m", "lancefeed", *command], check=True)
        run.mkdir()

    train, held_out = lancefeed.Feed(table).random_split([0.99, 0.01])
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    model.transformer.requires_grad_(False).h[-1].requires_grad_()  # quick enough for a CPU
    args = transformers.TrainingArguments(
        run,
        per_device_train_batch_size=2,
        max_steps=flags.steps,
        save_steps=max(1, flags.steps // 2),
        learning_rate=1e-4,
    )
    trainer = lancefeed.Trainer(
        model,
        args,
        train_dataset=train.shuffle(seed=1).pack("tokens", 64, eos=EOS),
        eval_dataset=held_out.pack("tokens", 64, eos=EOS).take(4),
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(run))
    print(f"held-out loss {trainer.evaluate()['eval_loss']:.6f}")


if __name__ == "__main__":
    main()
