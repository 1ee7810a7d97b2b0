"""From chat files to the right loss, under the stacks that people fine-tune with."""

import shutil

import pyarrow as pa
import pytest

from support.processes import run_program
from support.ranks import last_lines
from support.sources import lines, put
from support.tables import numbered
from support.tiers import sized


def turns(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def test_chat_labels_only_the_assistants_turns_or_says_that_it_cannot(tmp_path):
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
    six = {"from": "gpt", "content": [{"type": "text", "text": "Six."}], "tool_calls": []}
    odd = [
        {"system": "Be brief", "messages": [*turns("3+3?"), six]},
        {
            "messages": [
                {"role": "developer", "content": "Hm"},
                *turns("3+3?"),
                six | {"from": "model"},
            ]
        },
        {
            "messages": [
                *turns("2+2?"),
                {"role": "assistant", "content": "5", "weight": 0},
                *turns("3+3?"),
                six,
            ]
        },
    ]
    put(tmp_path / "odd.jsonl", lines(odd))
    sides = {"chosen": turns("", "good")[1:], "rejected": turns("", "bad")[1:]}
    put(tmp_path / "pairs.jsonl", lines([{"prompt": turns("a")} | sides]))
    run_program("frameworks/chat_labels", tmp_path, framework="transformers")


def test_the_guides_sft_and_dpo_go_on_with_another_number_of_processes(tmp_path):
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
    (expected,) = last_lines(1, "frameworks/reference_losses", tmp_path)
    whole = last_lines(2, "frameworks/guides_runs", tmp_path, "run")[0]
    for later in [*tmp_path.glob("run/*/checkpoint-[45]")]:
        shutil.rmtree(later)
    (resumed,) = last_lines(1, "frameworks/guides_runs", tmp_path, "run")
    for found in (whole, resumed):
        assert found == [pytest.approx(each, rel=2e-3) for each in expected]


def test_packs_keep_their_documents_apart_under_any_collator_and_attention(write, worker, tmp_path):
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
    name = write(pa.table(columns))
    run_program(
        "frameworks/packed_losses", f"{worker.url}/{name}", tmp_path, framework="transformers"
    )


def test_the_trainer_orders_and_shows_rows_as_it_does_a_datasets(write, worker, tmp_path):
    messages = [
        [{"role": "user", "content": "é", "name": None if n else "x"}] * n for n in range(32)
    ]
    columns = {"id": range(32), "length": [n * 7 % 32 for n in range(32)], "messages": messages}
    name = write(pa.table(columns | {"note": [None, "a"] * 16}))
    run_program(
        "frameworks/trainer_order", f"{worker.url}/{name}", tmp_path, framework="transformers"
    )


def test_loaders_resume_under_distributed_checkpoints_and_fabric(write, worker, tmp_path):
    name = write(numbered(40))
    run_program(
        "frameworks/loader_checkpoints", f"{worker.url}/{name}", tmp_path, framework="transformers"
    )


def test_each_of_trls_templates_trains_on_what_its_training_twin_does(tmp_path):
    (found,) = last_lines(1, "frameworks/chat_templates", tmp_path, sized(6, long=1))
    assert found["count"] > 100 and found["refused"].keys() <= {"tools"}
    # Its own template ends a conversation with another token than its twin does.
    assert all(name.startswith("olmo3_instruct") for name, *_ in found["differing"])
