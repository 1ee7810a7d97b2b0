"""From chat files to the right loss, under the stacks that people fine-tune with."""

import shutil
import textwrap

import lance
import pyarrow as pa
import pytest

from support.processes import free_port
from support.ranks import last_lines
from support.sources import lines, put
from support.tables import numbered


def run(code, *arguments):
    assert last_lines(1, "-c", textwrap.dedent(code) + "print('\\ntrue')", *arguments) == [True]


def turns(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def test_chat_labels_only_the_assistants_turns_or_says_that_it_cannot(tmp_path):
    code = r"""
        import os, sys, lance, pyarrow.json, pyarrow.parquet
        from click.testing import CliRunner
        from lancefeed._cli import main
        from support import chats

        os.chdir(sys.argv[1])
        def answers(template, file="a.jsonl", *columns):
            tokenizer, dest = chats.save_tokenizer("tokenizer", template), f"t{len(os.listdir())}"
            flags = [flag for each in columns or ["messages"] for flag in ("--chat", each)]
            done = CliRunner().invoke(main, ["import", file, dest, *flags, "--tokenizer", "tokenizer"])
            if done.exit_code:
                return done.output
            table = lance.dataset(dest).to_table()
            labels = [row for name in table.column_names if "labels" in name for row in table[name].to_pylist()]
            return [tokenizer.decode([each for each in row if each >= 0]) for row in labels]

        call = '{"name": "f", "arguments": {"z": 1, "a": null}}<end>\n'
        expected = ["Héllo<end>\nSo long<end>\n", "Yes<end>\n", call + "Done<end>\n", call]
        assert answers(chats.template()) == expected
        marked = "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}"
        assert answers(chats.template(marked), "plain.jsonl") == ["HélloSo long"]
        thinking = "{% if loop.last and m.role == 'assistant' %}(hm){% endif %}{{ m.content }}"
        assert answers(chats.template(thinking), "plain.jsonl") == ["Héllo<end>\n(hm)So long<end>\n"]
        for template in (chats.template(prompt=""), "{{ messages | length }}" + chats.template()):
            assert "cannot be told" in answers(template, "plain.jsonl")
        assert "line 1: a conversation needs a turn" in answers(chats.template(), "pairs.jsonl", "prompt")
        assert answers(chats.template(), "pairs.jsonl", "chosen", "rejected") == ["good<end>\n", "bad<end>\n"]
        pyarrow.parquet.write_table(pyarrow.json.read_json("typed.jsonl"), "a.parquet")
        assert answers(chats.template(), "a.parquet") == [expected[0], expected[2]]
    """
    arguments = '{"z": 1, "a": null}'
    called = {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"function": {"name": "f", "arguments": arguments}}],
    }
    function = {"from": "function_call", "value": f'{{"name": "f", "arguments": {arguments}}}'}
    rows = [
        {"messages": turns("Hi", "Héllo", "Bye", "So long")},
        {"messages": [{"from": "human", "value": "So?"}, {"from": "gpt", "value": "Yes"}]},
        {
            "messages": [
                *turns("Go"),
                called,
                {"role": "tool", "content": "7"},
                turns("", "Done")[1],
            ],
            "tools": [{"name": "f"}],
        },
        {"messages": [{"from": "human", "value": "Go"}, function]},
    ]
    for name, own in {"a": rows, "plain": rows[:1], "typed": rows[::2]}.items():
        put(tmp_path / f"{name}.jsonl", lines(own))
    sides = {"chosen": turns("", "good")[1:], "rejected": turns("", "bad")[1:]}
    put(tmp_path / "pairs.jsonl", lines([{"prompt": turns("a")} | sides]))
    run(code, tmp_path)


def test_the_guides_sft_and_dpo_go_on_with_another_number_of_processes(tmp_path):
    code = """
        import json, os, sys, datasets, lancefeed, trl
        from lancefeed._cli import main
        from support import chats

        os.chdir(sys.argv[1])
        chats.save_tokenizer("model", chats.template()), chats.tiny_model().save_pretrained("model")
        for name, flags in {"chats": "--chat messages", "pairs": "--chat chosen --chat rejected"}.items():
            main(["import", name + ".jsonl", name, *flags.split(), "--tokenizer", "model"], standalone_mode=False)
        packs = lancefeed.Feed("chats").shuffle(seed=1).pack(["input_ids", "labels"], 160, whole=True, overlong="split")
        plain = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "optim": "sgd"}
        steps = {"logging_steps": 1, "learning_rate": 0.05, "max_steps": 5, "per_device_train_batch_size": 2}
        args = trl.DPOConfig("theirs", train_sampling_strategy="sequential", **plain, **steps)
        pairs = [json.loads(line) for line in open("pairs.jsonl")]
        order = [int(row["_rowid"]) for row in lancefeed.Feed("pairs", columns="_rowid").shuffle(seed=args.seed)]
        trainer = trl.DPOTrainer("model", args=args, train_dataset=datasets.Dataset.from_list([pairs[n] for n in order]))
        trainer.train()
        theirs = [each["loss"] for each in trainer.state.log_history if "loss" in each]
        print("\\n" + json.dumps([chats.unpacked_losses(packs.batch(2)), theirs]))
    """
    put(
        tmp_path / "chats.jsonl",
        lines({"messages": turns("q" * n, "an" * (n % 7 + 1))} for n in range(14)),
    )
    sides = {"chosen": "yes", "rejected": "yep no"}
    pairs = (
        {side: turns("a", "b", "q" * n, text * (n % 2 + 1)) for side, text in sides.items()}
        for n in range(7)
    )
    put(tmp_path / "pairs.jsonl", lines(list(pairs) * 2))
    (expected,) = last_lines(1, "-c", textwrap.dedent(code), tmp_path)
    whole = last_lines(2, "-m", "support.chats", tmp_path, "run")[0]
    for later in [*tmp_path.glob("run/*/checkpoint-[45]")]:
        shutil.rmtree(later)
    (resumed,) = last_lines(1, "-m", "support.chats", tmp_path, "run")
    for found in (whole, resumed):
        assert found == [pytest.approx(each, rel=2e-3) for each in expected]


def test_packs_keep_their_documents_apart_under_any_collator_and_attention(write, root, tmp_path):
    code = """
        import sys, types, pytest, torch, transformers, trl, lancefeed
        from transformers import modeling_flash_attention_utils as flash
        from support import chats

        rows, model = lancefeed.Feed(sys.argv[1]), chats.tiny_model()
        tokenizer = chats.save_tokenizer(sys.argv[2], chats.template())
        documents = [{k: torch.tensor(row[k])[None] for k in ("input_ids", "labels")} for row in rows]
        tokens = sum((each["labels"][:, 1:] >= 0).sum() for each in documents)
        alone = sum(model(**each, num_items_in_batch=tokens).loss.item() for each in documents)

        def loss(columns=("input_ids", "labels"), collator=None, size=2, feed=rows, kind=lancefeed.Trainer, **more):
            config = trl.SFTConfig if more else transformers.TrainingArguments
            args = config(sys.argv[2], use_cpu=True, bf16=False, per_device_eval_batch_size=size)
            feed = feed.pack(list(columns), 24, whole=True) if columns else feed
            return kind(model, args, collator, feed, feed, **more).evaluate()["eval_loss"]

        padding = transformers.DataCollatorWithPadding(tokenizer)
        def own(batch):
            return padding([{name: row[name] for name in ("input_ids", "labels")} for row in batch])
        stock = transformers.default_data_collator, transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
        found = [loss(collator=each) for each in (*stock, padding, own)] + [loss(size=n) for n in (1, 3, 64)]
        found += [loss(["input_ids", mask]) for mask in ("assistant_masks", "completion_mask")]
        with pytest.raises(ValueError, match=r"write pack..'input_ids', 'labels'"):
            loss(["input_ids"])
        assert loss(["input_ids"], feed=rows.select("input_ids")) != pytest.approx(alone, rel=1e-3)
        with pytest.raises(ValueError, match="changes the shape"):
            loss(collator=lambda batch: {"input_ids": torch.ones(1, 3)})
        class Parallel(lancefeed.Trainer):
            get_cp_size, get_tp_size = lambda self: 2, lambda self: 0.5
        with pytest.raises(ValueError, match="context parallelism"):
            loss(kind=Parallel)

        def dense(q, k, v, causal=False, softmax_scale=None, dropout_p=0):
            q, k, v = (each.transpose(1, 2).float() for each in (q, k, v))
            return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal).transpose(1, 2)
        def varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, causal=False, softmax_scale=None, dropout_p=0):
            assert max_seqlen_q == cu_seqlens_q.diff().max() and cu_seqlens_q.dtype == torch.int32
            parts = (each[None].split(cu_seqlens_q.diff().tolist(), 1) for each in (q, k, v))
            return torch.cat([dense(*each, causal) for each in zip(*parts)], 1)[0]
        flash._lazy_imports = lambda *_, **__: (dense, varlen, None, flash._pad_input, flash._unpad_input)
        model.config._attn_implementation_internal = "flash_attention_2"
        found += [loss(size=n) for n in (1, 3)]
        assert flash._loaded_implementation == "flash_attention_2"
        model.config._attn_implementation_internal = "sdpa"

        class SFT(lancefeed.Trainer, trl.SFTTrainer):
            pass
        masked = rows.select(["input_ids", "assistant_masks"])
        found += [loss(kind=SFT, processing_class=tokenizer), loss((), None, 64, masked, SFT, processing_class=tokenizer)]
        with pytest.raises(ValueError, match="--chat COLUMN"):
            loss((), feed=rows.select("labels"), kind=SFT, processing_class=tokenizer)
        assert found == pytest.approx([alone] * len(found), rel=1e-5)
    """
    tokens = [list(range(3 + n, 7 + 2 * n)) for n in range(11)]
    masks = [[int(at > n % 3) for at in range(len(own))] for n, own in enumerate(tokens)]
    labels = [
        [t if m else -100 for t, m in zip(*row, strict=True)]
        for row in zip(tokens, masks, strict=True)
    ]
    columns = {
        "input_ids": tokens,
        "labels": labels,
        "assistant_masks": masks,
        "completion_mask": masks,
    }
    run(code, root / write(pa.table(columns)), tmp_path)


def test_the_trainer_orders_and_shows_rows_as_it_does_a_datasets(write, root, tmp_path):
    code = """
        import json, sys, pytest, torch, transformers, lancefeed
        from support.arrays import ids
        from support.trainers import Model

        rows, given = lancefeed.Feed(sys.argv[1]), []
        def collate(batch):
            given.extend(batch)
            return {"id": torch.tensor([row["id"] for row in batch])}
        def seen(feed, checkpoint=None, **options):
            options = {"max_steps": 4, "remove_unused_columns": False, "save_steps": 2} | options
            args = transformers.TrainingArguments(sys.argv[2], use_cpu=True, **options)
            lancefeed.Trainer(Model(found := []), args, collate, feed).train(checkpoint)
            return found

        plain = rows.select(["id", "length"])
        assert seen(rows, train_sampling_strategy="sequential") == ids(plain.batch(8))
        assert given == rows.to_arrow().read_all().to_pylist() and given[1]["messages"][0]["role"] == "user"
        assert seen(rows) == ids(plain.shuffle(seed=42).batch(8))
        assert seen(rows.repeat(), data_seed=3) == seen(rows.shuffle(seed=3)) == ids(plain.shuffle(seed=3).batch(8))
        mixed = [lancefeed.mix([each] * 2, [1, 1]) for each in (plain, plain.shuffle(seed=42))]
        assert seen(mixed[0]) == ids(mixed[1].batch(8).take(4))
        buckets = ids(plain.shuffle(seed=42).batch(8, bucket_by="length"))
        assert seen(rows.repeat(), train_sampling_strategy="group_by_length") == buckets
        assert seen(rows.batch(8, bucket_by="length")) == buckets
        with pytest.raises(ValueError, match=r"write batch.8."):
            seen(rows.batch(4, bucket_by="length"))
        with open(f"{sys.argv[2]}/checkpoint-2/lancefeed_state.json", "w") as file:
            json.dump(rows.batch(8).epoch(0).state(2) | {"format": 3}, file)
        assert seen(rows, f"{sys.argv[2]}/checkpoint-2") == ids(plain.batch(8))[2:]
    """
    messages = [
        [{"role": "user", "content": "é", "name": None if n else "x"}] * n for n in range(32)
    ]
    columns = {"id": range(32), "length": [n * 7 % 32 for n in range(32)], "messages": messages}
    run(code, root / write(pa.table(columns | {"note": [None, "a"] * 16})), tmp_path)


def test_loaders_resume_under_distributed_checkpoints_and_fabric(write, root, tmp_path):
    code = """
        import sys, types, accelerate, lightning, pytest, torch, lancefeed
        import torch.distributed.checkpoint as dcp
        from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
        from itertools import islice
        from support.arrays import ids

        rows, folder = lancefeed.Feed(sys.argv[1], columns="id"), sys.argv[2]
        def loader(**weights):
            sources = {name: rows.shuffle(seed=ord(name)) for name in weights}
            return lancefeed.mix(sources, weights).batch(4).to_dataloader(allow_changes=True)
        running = loader(a=1, b=1)
        for turn, weights in enumerate([{"a": 1, "b": 3}, {"a": 1, "b": 1, "c": 1}, {"c": 1}]):
            ids(islice(running, 5))
            dcp.save({"data": running}, checkpoint_id=f"{folder}/{turn}")
            (twin := loader(**weights)).load_state_dict(running.state_dict())
            dcp.load({"data": (running := loader(**weights))}, checkpoint_id=f"{folder}/{turn}")
            ids(islice(running, 5)), ids(islice(twin, 5))
            dcp.save({"data": twin}, checkpoint_id=f"{folder}/again{turn}")
            dcp.load({"data": (fresh := loader(**weights))}, checkpoint_id=f"{folder}/again{turn}")
            assert ids(islice(running, 9)) == ids(islice(twin, 9)) == ids(islice(fresh, 9))

        feed = rows.shuffle(seed=1).batch(8)
        dcp.save({"data": feed.epoch(1).state(2)}, checkpoint_id=f"{folder}/by_keys")
        dcp_to_torch_save(f"{folder}/by_keys", f"{folder}/whole")
        (loaded := feed.to_dataloader()).load_state_dict(torch.load(f"{folder}/whole")["data"])
        fabric = lightning.Fabric(accelerator="cpu")
        wrapped = fabric.setup_dataloaders(loaded)
        assert ids(wrapped) == ids(feed.epoch(1))[2:] and ids(islice(wrapped, 3)) == ids(feed.epoch(2))[:3]
        fabric.save(f"{folder}/fabric", {"data": wrapped})
        later = fabric.setup_dataloaders(feed.to_dataloader())
        later.load_state_dict(fabric.load(f"{folder}/fabric")["data"])
        assert ids(later) == ids(feed.resume(wrapped.state_dict())) == ids(feed.epoch(2))[3:]

        xla = types.SimpleNamespace(world_size=lambda: 4, global_ordinal=lambda: 3)
        accelerator, sizes = accelerate.Accelerator(cpu=True), []
        sys.modules["torch_xla.runtime"] = xla
        assert ids(feed.to_dataloader()) == ids(feed.epoch(0).split(4, 3))
        accelerator.state.ds_device_mesh = {"tp": types.SimpleNamespace(size=lambda: 2)}
        prepare = accelerator.prepare_data_loader
        accelerator.prepare_data_loader = lambda each, **_: sizes.append(each.batch_size) or prepare(each)
        prepared = accelerator.prepare(feed.to_dataloader())
        assert ids(prepared) == ids(feed.epoch(0).split(2, 1)) and sizes == [4] and len(prepared) == 5
        accelerator.state.parallelism_config = types.SimpleNamespace(sp_size=2)
        with pytest.raises(ValueError, match="sequence parallelism"):
            ids(prepared)
    """
    run(code, root / write(numbered(40)), tmp_path)


JOBS = {
    "torch": """
        import torch
        feed = opened()
        early = feed.to_dataloader()
        torch.distributed.init_process_group("gloo")
        wait = torch.distributed.barrier
        if not rank:
            next(iter(feed.to_dataloader()))  # a look on one host
            len(early)
        wait()
        assert len(early) == 5
    """,
    "jax": """
        import jax
        from jax._src.distributed import global_state
        address = "127.0.0.1:" + os.environ["MASTER_PORT"]
        jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
        feed, turns = opened(), iter(range(9))
        wait = lambda: global_state.client.wait_at_barrier(str(next(turns)), 60_000)
    """,
    "tensorflow": """
        import tensorflow as tf
        cluster = {"worker": [f"127.0.0.1:{port}" for port in (os.environ["MASTER_PORT"], sys.argv[2])]}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})
        strategy, feed = tf.distribute.MultiWorkerMirroredStrategy(), opened()
        wait = lambda: strategy.gather(strategy.run(lambda: tf.ones(1)), 0).numpy()
    """,
}


@pytest.mark.parametrize("framework", JOBS)
def test_ranks_agree_on_the_version_and_the_chain(framework, tmp_path):
    before = """
        import json, os, sys, lance, lancefeed
        from support.arrays import flat, ids
        from support.processes import wait_until
        from support.tables import numbered

        rank = int(os.environ["RANK"])
        def opened():
            wait_until(lambda: lance.dataset(sys.argv[1]).version == 1 + rank)
            feed = lancefeed.Feed(sys.argv[1], columns="id").shuffle(seed=1).batch(8)
            if not rank:
                lance.write_dataset(numbered(10, 40), sys.argv[1], mode="append")
            return feed
    """
    after = """
        def in_turn(make):
            for turn in range(2):
                found = make() if turn == rank else locals().get("found")
                wait()
            return found
        def refusal(feed):
            try:
                feed.split(2, rank)
            except ValueError as error:
                return str(error)
        found = flat(ids(in_turn(lambda: feed.split(2, rank))))
        print(json.dumps([found, in_turn(lambda: refusal(feed.filter(f"id > {rank}")))]))
    """
    lance.write_dataset(numbered(40), tmp_path / "t")
    code = "".join(map(textwrap.dedent, (before, JOBS[framework], after)))
    first, second = last_lines(2, "-c", code, tmp_path / "t", free_port(), framework=framework)
    assert sorted(first[0] + second[0]) == list(range(40))
    assert first[1] is None and "another one has another filter" in second[1]
