"""Trains a tiny model under each trainer, and records the ids in every batch that it gets.

Given TRAINER URI OWN_FOLDER [OTHER_FOLDER], it does a whole run, which saves after each of `STOPS`.
It then resumes from each of those checkpoints, and from the other folder's.
"""

import json
import os
import sys

import torch

import lancefeed
from support.tiers import sized
from support.trainers import Model

ROWS, BATCH, EPOCHS = 64, 8, 3
STEPS = ROWS // BATCH * EPOCHS
STOPS = sized([8, 11], long=[6, 8, 11])  # an epoch ends with step 8
WORLD = int(os.environ.get("WORLD_SIZE", 1))


def lightning(feed, folder, stop, seen):
    import lightning as pl

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model(seen)

        def training_step(self, batch):
            assert batch["tokens"].values.dtype == torch.int32 and len(batch["tokens"])
            return self.model(batch["id"])

        def on_train_batch_end(self, *_):
            if not stop and self.global_step in STOPS:
                self.trainer.save_checkpoint(f"{folder}/{self.global_step}")

        def on_train_epoch_end(self):
            if not stop and self.global_step == 8:
                self.trainer.save_checkpoint(f"{folder}/end")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    trainer = pl.Trainer(max_steps=STEPS, devices=WORLD, precision="64-true", **quiet)
    trainer.fit(Module(), feed.batch(BATCH).to_dataloader(), ckpt_path=stop and f"{folder}/{stop}")


def accelerate(feed, folder, stop, seen):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model, loader = accelerator.prepare(Model(seen), feed.batch(BATCH).to_dataloader())
    if stop:
        accelerator.load_state(f"{folder}/{stop}")
    step = stop or 0
    while step < STEPS:
        for batch in loader:
            accelerator.backward(model(batch["id"])["loss"])
            if (step := step + 1) in STOPS and not stop:
                accelerator.save_state(f"{folder}/{step}")
            if step == STEPS:
                break
    accelerator.wait_for_everyone()


def transformers(feed, folder, stop, seen):
    import transformers as hf

    class Saving(hf.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save = not stop and state.global_step in STOPS

    class Both(lancefeed.Trainer, hf.Seq2SeqTrainer):
        pass

    parts = 4 // WORLD
    options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": parts}
    options |= {"max_steps": STEPS, "use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}
    args, parted = (
        hf.Seq2SeqTrainingArguments(folder, ddp_find_unused_parameters=False, **options),
        [],
    )
    trainer = Both(Model(parted), args, train_dataset=feed, callbacks=[Saving()])
    trainer.train(stop and f"{folder}/checkpoint-{stop}")
    trainer.accelerator.wait_for_everyone()
    for first in range(0, len(parted), parts):
        seen.append([row for part in parted[first : first + parts] for row in part])


def main(name, uri, *folders):
    found, rows = {}, lancefeed.Feed(uri).shuffle(seed=1)
    for kind, feed in {"finite": rows, "endless": rows.repeat()}.items():
        stops = [*STOPS, *["end"] * ((name, kind) == ("lightning", "finite"))]
        runs = [(folders[0], None), *((folder, stop) for folder in folders for stop in stops)]
        for number, (folder, stop) in enumerate(runs):
            globals()[name](feed, f"{folder}/{kind}", stop, seen := [])
            found[f"{kind} {number} {8 if stop == 'end' else stop or 0}"] = seen
    print("\n" + json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
