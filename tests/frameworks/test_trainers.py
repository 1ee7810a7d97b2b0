"""Under each trainer, a run that is resumed gets the batches of one that was never stopped."""

import re
import shutil
import subprocess
import textwrap

import lance
import pyarrow as pa
import pytest

import lancefeed
from support.arrays import flat, ids
from support.forks import PRELOADS, Child
from support.processes import REPOSITORY, run_with, wait_until
from support.ranks import last_lines
from support.tables import numbered


@pytest.fixture(scope="module")
def uri(write, worker):
    return f"{worker.url}/{write(numbered(64))}"


@pytest.mark.parametrize("trainer", ["lightning", "accelerate", "transformers"])
def test_a_resumed_run_gets_the_whole_runs_batches(trainer, uri, tmp_path):
    whole = ids(lancefeed.Feed(uri).shuffle(seed=1).batch(8).repeat(3))
    command = "-m", "support.trainers", trainer, uri
    for hosts in (
        last_lines(2, *command, tmp_path / "two"),
        last_lines(1, *command, tmp_path / "one", tmp_path / "two"),
    ):
        assert len(hosts[0]) >= 8
        for run in hosts[0]:
            batches = [flat(parts) for parts in zip(*(each[run] for each in hosts), strict=True)]
            assert batches == whole[int(run.split()[-1]) :], run


def test_two_processes_lose_no_row_in_training_or_evaluation(write, worker, tmp_path):
    code = """
        import json, sys, pytest, torch, transformers, lancefeed
        from accelerate import Accelerator
        from torch.utils.data import DataLoader

        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(1))

            def forward(self, id, labels):
                return {"loss": (self.weight * id).mean(), "logits": id * 2}

        feed = lancefeed.Feed(sys.argv[1]).with_columns({"labels": "id"})
        sizes = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 4}
        plain = {"optim": "sgd", "lr_scheduler_type": "constant", "max_grad_norm": 0}
        plain["train_sampling_strategy"] = "sequential"
        args = transformers.TrainingArguments(
            sys.argv[2], use_cpu=True, num_train_epochs=1, learning_rate=1, **sizes, **plain
        )
        trainer = lancefeed.Trainer(Model(), args, train_dataset=feed.take(5))
        trainer.train()
        found = {"weight": trainer.model.weight.item()}
        trainer.model.weight.data.fill_(1)
        for rows in (9, 14, 16):
            result = trainer.predict(feed.take(rows))
            found[rows] = [result.predictions.tolist(), result.metrics["test_loss"]]
        split = feed.select(["id", "labels"]).batch(8).split(2, args.process_index).to_torch()
        for dispatches in (True, False):
            trainer.accelerator.dataloader_config.dispatch_batches = dispatches
            with pytest.raises(ValueError, match="already split.*to_dataloader"):
                list(trainer.accelerator.prepare(DataLoader(split)))
        with pytest.raises(ValueError, match="already split.*lancefeed.Trainer"):
            transformers.Trainer(Model(), args, train_dataset=split).train()
        loader = trainer.accelerator.prepare(feed.take(9).batch(8, pad_remainder=True).to_dataloader())
        found["gathered"] = [trainer.accelerator.gather_for_metrics(b["id"]).tolist() for b in loader]
        print(json.dumps(found))
    """
    uri = f"{worker.url}/{write(numbered(16))}"
    for found in last_lines(2, "-c", textwrap.dedent(code), uri, tmp_path):
        for rows in (9, 14, 16):
            assert found[str(rows)] == [list(range(0, 2 * rows, 2)), pytest.approx((rows - 1) / 2)]
        assert found["weight"] == 1 - (0 + 1 + 2 + 3) / 4 - 4  # row 4 has no partner
        assert found["gathered"] == [list(range(8)), [8]]


def test_a_packed_batchs_loss_is_that_of_its_documents_alone(write, worker, tmp_path):
    code = """
        import sys, pytest, torch, transformers, lancefeed

        rows = lancefeed.Feed(sys.argv[1])
        config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=2, n_head=2)
        config.initializer_range = 0.5
        model = transformers.GPT2LMHeadModel(config).eval()
        documents = [torch.tensor([[*row["tokens"], 2]]) for row in rows]
        losses = [model(d, labels=d).loss.item() * (d.numel() - 1) for d in documents]
        alone = sum(losses) / sum(d.numel() - 1 for d in documents)
        args = transformers.TrainingArguments(sys.argv[2], use_cpu=True, max_steps=2)
        packed = rows.pack("tokens", 16, eos=2, whole=True)
        assert 1 < len(packed) < len(documents)
        trainer = lancefeed.Trainer(model, args, train_dataset=packed.repeat(), eval_dataset=packed)
        assert trainer.evaluate()["eval_loss"] == pytest.approx(alone, rel=1e-5)
        trainer.train()
        model.config.use_cache = True
        with pytest.raises(ValueError, match="see the one before it"):
            trainer.evaluate()

        seen = []
        def collate(batch):
            seen.extend(batch)
            return {"input_ids": documents[0], "labels": documents[0]}
        args.remove_unused_columns, args.train_sampling_strategy = False, "sequential"
        lancefeed.Trainer(model, args, collate, rows).train()
        print(seen[0] == {"tokens": [3, 4, 5], "text": "é", "label": 1})
    """
    tokens = [list(range(3 + n, 6 + 2 * n)) for n in range(8)]
    table = pa.table({"tokens": tokens, "text": ["é"] * 8, "label": [1] * 8})
    printed = run_with("transformers", code, f"{worker.url}/{write(table)}", tmp_path)
    assert printed.endswith("True\n")


def test_the_stock_trainer_and_lightning_stay_exact_over_to_torch(uri, tmp_path):
    code = """
        import json, sys, lightning, torch, transformers, lancefeed
        from support.trainers import Model
        from torchdata.stateful_dataloader import StatefulDataLoader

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
        print("\\n" + json.dumps(found))
    """
    whole = ids(lancefeed.Feed(uri).shuffle(seed=1).batch(8).repeat(3))
    assert last_lines(1, "-c", textwrap.dedent(code), uri, tmp_path) == [[whole, whole[11:]] * 2]


def test_the_manuals_recipes_run(start_worker, tmp_path):
    prelude = """
        import sys, accelerate, jax, lightning, os, torch, transformers, lancefeed
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        class Module(lightning.LightningModule):
            def training_step(self, batch):
                return self.layer(batch["stars"][:, None].float()).mean()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        os.chdir(sys.argv[1])
        module, accelerator, saved = Module(), accelerate.Accelerator(), None
        module.layer, mesh = torch.nn.Linear(1, 1), Mesh(jax.devices(), ["data"])
        config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1)
        model = transformers.GPT2LMHeadModel(config)
        os.mkdir("run")
        for code in sys.argv[2:]:
            names = {**globals(), "trainer": None}
            exec(code, names)
            trainer = names["trainer"]
            steps = trainer and getattr(trainer.state, "global_step", None) or getattr(trainer, "global_step", 0)
            print("\\nsteps", steps or len(names["batch"]["stars"]))
    """
    lance.write_dataset(
        pa.table({"stars": [1] * 2048, "tokens": [[3]] * 2048}), tmp_path / "reviews"
    )
    lance.write_dataset(pa.table({"tokens": [[3] * 99] * 9}), tmp_path / "web")
    url, page = start_worker(root=tmp_path).url, (REPOSITORY / "docs/frameworks.md").read_text()
    recipes = re.findall(r"```python\n(# With .*?)```", re.sub("grpc://[^/]*", url, page), re.S)
    printed = run_with("transformers", prelude, tmp_path, *recipes)
    assert re.findall(r"^steps (\d+)", printed, re.M) == ["3", "6", "1024", "1024", "1024"]


def test_the_fine_tune_is_killed_and_ends_where_a_whole_run_does(tmp_path):
    def start(name):
        script, preload = REPOSITORY / "examples/fine_tune.py", PRELOADS["transformers"]
        return Child(script, tmp_path / name, "--steps", 4, preload=preload, stdout=subprocess.PIPE)

    killed = start("parted")
    wait_until(lambda: list(tmp_path.glob("parted/run/checkpoint-2/trainer_state.json")), 120)
    killed.kill()
    killed.communicate()
    assert not (tmp_path / "parted/run/checkpoint-4").exists()
    printed = [start(name).communicate()[0].splitlines()[-1] for name in ("parted", "whole")]
    shutil.rmtree(tmp_path)
    assert printed[0] == printed[1] and printed[0].startswith("held-out loss")


def test_loaders_and_trainers_follow_a_table_and_take_a_budget(tmp_path):
    code = """
        import json, os, sys, torch, transformers, lancefeed
        from support.growing import Growing
        from support.trainers import Model

        os.chdir(sys.argv[1])
        table, budget = Growing("rows", 40), {"bucket_by": "tokens", "boundaries": [3, 9], "budget": 24}
        loader = table.feed().shuffle().batch(4).to_dataloader()
        loaded = [key for _, batch in zip(range(3), loader) for key in batch["id"].tolist()]
        state, seen, widths = loader.state_dict(), [], set()

        def collated(rows):
            widths.update(len(row["tokens"]) for row in rows)
            return {"id": torch.tensor([row["id"] for row in rows])}

        def train(stop, checkpoint=None):
            class Stopping(transformers.TrainerCallback):
                def on_step_end(self, args, state, control, **_):
                    control.should_save = control.should_training_stop = state.global_step == stop

            options = {"gradient_accumulation_steps": 2, "remove_unused_columns": False}
            args = transformers.TrainingArguments("run", use_cpu=True, num_train_epochs=2, **options)
            feed = table.feed(columns=["id", "tokens"]).shuffle().batch(2, **budget)
            given = {"data_collator": collated, "callbacks": [Stopping()], "follow": True}
            trainer = lancefeed.Trainer(Model(seen), args, train_dataset=feed, **given)
            inputs_of = trainer.training_step
            def step(model, inputs, *rest):
                loss = inputs_of(model, inputs, *rest)
                seen[-1] *= bool(inputs.weight)  # a part with no rows of its own counts for nothing
                return loss
            trainer.training_step = step
            trainer.train(checkpoint)

        train(4)
        table.append(21)
        train(None, "run/checkpoint-4")
        loader = table.feed().shuffle().batch(4).to_dataloader(follow=True)
        loader.load_state_dict(state)
        loaded += [key for _ in range(2) for batch in loader for key in batch["id"].tolist()]
        print("\\n" + json.dumps([loaded, sum(seen, []), sorted(widths)]))
    """
    ((*runs, widths),) = last_lines(1, "-c", textwrap.dedent(code), tmp_path)
    assert [[sorted(run[:61]), sorted(run[61:])] for run in runs] == [[list(range(61))] * 2] * 2
    assert widths == list(range(10))
