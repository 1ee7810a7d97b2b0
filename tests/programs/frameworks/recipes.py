"""Runs each given recipe among the names that the manual assumes, and prints its steps."""

import os
import sys

import accelerate
import jax
import lightning
import torch
import transformers
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import lancefeed


class Module(lightning.LightningModule):
    def training_step(self, batch):
        return self.layer(batch["stars"][:, None].float()).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def steps_or_rows(names):
    """A trainer's steps, or else the rows in the last batch."""
    if isinstance(trainer := names.get("trainer"), lightning.Trainer):
        return trainer.global_step
    return trainer.state.global_step if trainer else len(names["batch"]["stars"])


os.chdir(sys.argv[1])
os.mkdir("run")
module = Module()
module.layer = torch.nn.Linear(1, 1)
config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1)
assumed = {each.__name__: each for each in (jax, lancefeed, lightning, transformers)} | {
    "NamedSharding": NamedSharding,
    "PartitionSpec": PartitionSpec,
    "accelerator": accelerate.Accelerator(),
    "mesh": Mesh(jax.devices(), ["data"]),
    "model": transformers.GPT2LMHeadModel(config),
    "module": module,
    "saved": None,
}
for code in sys.argv[2:]:
    exec(code, names := dict(assumed))
    print("\nsteps", steps_or_rows(names))
