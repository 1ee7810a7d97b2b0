"""Imports chats under several templates, and checks which text is labelled."""

import os
import sys

import lance
import pyarrow.json
import pyarrow.parquet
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
    labels = [
        row for name in table.column_names if "labels" in name for row in table[name].to_pylist()
    ]
    return [tokenizer.decode([each for each in row if each >= 0]) for row in labels]


call = '{"name": "f", "arguments": {"z": 1, "a": null}}<end>\n'
expected = ["Héllo<end>\nSo long<end>\n", "Yes<end>\n", call + "Done<end>\n", call]
assert answers(chats.template()) == expected
marked = (
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
    "{% else %}{{ m.content }}{% endif %}"
)
assert answers(chats.template(marked), "plain.jsonl") == ["HélloSo long"]
thinking = "{% if loop.last and m.role == 'assistant' %}(hm){% endif %}{{ m.content }}"
assert answers(chats.template(thinking), "plain.jsonl") == ["Héllo<end>\n(hm)So long<end>\n"]
assert answers("{{ messages | length }}" + chats.template(), "plain.jsonl") == expected[:1]
last_differs = chats.template().replace("<end>", "{{ '<stop>' if loop.last else '<end>' }}")
assert answers(last_differs, "plain.jsonl") == ["Héllo<end>So long<stop>\n"]
no_stop = chats.template().replace("<end>\n", "")
assert answers(no_stop, "plain.jsonl") == ["Héllo<user>So long<user>"]
assert answers(chats.template(), "odd.jsonl") == ["Six.<end>\n"] * 3
everything = "{% generation %}{{ m.content }}{% endgeneration %}"
only_users = "{% if m.role == 'user' %}{{ m.content }}{% endif %}"
for body, file, message in [
    (everything, "plain.jsonl", "message 1 would be trained on"),
    (only_users, "plain.jsonl", "leaves out or rewrites the text 'Héllo'"),
    (
        "{{ m.content }}",
        "a.jsonl",
        "line 3: the chat template leaves out or rewrites the call of 'f'",
    ),
]:
    assert message in answers(chats.template(body), file)
assert "Be brief" in answers(chats.template("{{ m.content if m.role != 'system' }}"), "odd.jsonl")
assert "line 1: a conversation needs a turn" in answers(chats.template(), "pairs.jsonl", "prompt")
assert answers(chats.template(), "pairs.jsonl", "chosen", "rejected") == [
    "good<end>\n",
    "bad<end>\n",
]
pyarrow.parquet.write_table(pyarrow.json.read_json("typed.jsonl"), "a.parquet")
assert answers(chats.template(), "a.parquet") == [expected[0], expected[2]]
