"""Trains under DeepSpeed on the CPU, with each trainer. Prints the losses and the batches."""

import json
import os
import sys

os.environ |= {"DS_ACCELERATOR": "cpu", "RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}
os.environ |= {"LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": sys.argv[4]}
sys.path.append(f"{sys.prefix}/deepspeed")

import accelerate
import lightning
import torch
import transformers

import lancefeed
from support import chats
from support.trainers import Model

name, rows, folder = sys.argv[1], lancefeed.Feed(sys.argv[2]), sys.argv[3]
config = {"zero_optimization": {"stage": 2}, "zero_allow_untested_optimizer": True}
batches, seen = rows.select("id").shuffle(seed=1).batch(8), []

if name in ("transformers", "plain"):
    auto = dict.fromkeys(["train_micro_batch_size_per_gpu", "gradient_accumulation_steps"], "auto")
    options = {"deepspeed": config | auto} if name == "transformers" else {}
    options |= {"max_steps": 3, "logging_steps": 1, "optim": "sgd", "max_grad_norm": 0}
    args = transformers.TrainingArguments(folder, use_cpu=True, save_strategy="no", **options)
    packs = rows.select({"input_ids": "tokens"}).pack("input_ids", 6, eos=2)
    trainer = lancefeed.Trainer(chats.tiny_model(), args, train_dataset=packs)
    trainer.train()
    assert trainer.is_deepspeed_enabled == (name == "transformers")
    seen = [each["loss"] for each in trainer.state.log_history if "loss" in each]
elif name == "accelerate":
    config |= {"train_micro_batch_size_per_gpu": "auto", "gradient_accumulation_steps": 1}
    plugin = accelerate.DeepSpeedPlugin(hf_ds_config=config)
    accelerator, model = accelerate.Accelerator(deepspeed_plugin=plugin), Model(seen)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    engine, optimizer, loader = accelerator.prepare(model, optimizer, batches.to_dataloader())
    assert engine.train_micro_batch_size_per_gpu() == 8
    for batch in loader:
        accelerator.backward(engine(batch["id"])["loss"])
else:

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model(seen)

        def training_step(self, batch):
            return self.model(batch["id"])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    class OnTheCpu(lightning.pytorch.strategies.DeepSpeedStrategy):
        """Lightning's own set-up insists on CUDA."""

        root_device = torch.device("cpu", 0)

        def setup_environment(self):
            self.set_world_ranks()
            self._init_deepspeed_distributed()

    strategy = OnTheCpu(config=config)
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
    lightning.Trainer(max_epochs=1, strategy=strategy, **quiet).fit(
        Module(), batches.to_dataloader()
    )
    assert strategy.config["train_micro_batch_size_per_gpu"] == 8
print("\n" + json.dumps(seen))
