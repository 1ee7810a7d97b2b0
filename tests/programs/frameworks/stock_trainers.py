"""Trains and resumes the stock Trainer and Lightning over `to_torch()`. Prints the batches."""

import json
import sys

import lightning
import transformers
from torchdata.stateful_dataloader import StatefulDataLoader

import lancefeed
from support.trainers import Model

feed, folder, found = lancefeed.Feed(sys.argv[1], columns=["id"]).shuffle(seed=1), sys.argv[2], []
args = transformers.TrainingArguments(folder, use_cpu=True, save_steps=11, disable_tqdm=True)
for checkpoint in (None, f"{folder}/checkpoint-11"):
    found.append([])
    transformers.Trainer(Model(found[-1]), args, train_dataset=feed.to_torch()).train(checkpoint)


class Module(lightning.LightningModule):
    def training_step(self, batch):
        found[-1].append(batch["id"].tolist())

    def on_train_batch_end(self, *_):
        if len(found[-1]) == 11 and len(found) == 3:
            self.trainer.save_checkpoint(f"{folder}/11")

    def configure_optimizers(self):
        return None


for checkpoint in (None, f"{folder}/11"):
    found.append([])
    loader = StatefulDataLoader(feed.batch(8).to_torch(), batch_size=None)
    trainer = lightning.Trainer(max_epochs=3, logger=False, enable_checkpointing=False)
    trainer.fit(Module(), loader, ckpt_path=checkpoint)
print("\n" + json.dumps(found))
