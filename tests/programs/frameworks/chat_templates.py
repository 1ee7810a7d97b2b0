"""Labels chats under each template that TRL ships. Prints what each refuses."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path

import trl

from lancefeed_server.writing.importing.chats.conversation import Conversation
from lancefeed_server.writing.importing.chats.template import Template
from support import chats

CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "add", "arguments": {"n": 2}}}
NUMBER = {"n": {"type": "integer", "description": "A number."}}
TOOL = {
    "name": "add",
    "description": "Adds.",
    "parameters": {"type": "object", "properties": NUMBER},
}


def said(*texts):
    return [
        {"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)
    ]


RESULT = {"role": "tool", "name": "add", "tool_call_id": CALL["id"], "content": "Result 4"}
RECORDS = {
    "plain": {"messages": said("2+2?", "Four.", "3+3?", "Six.")},
    "parts": {"messages": said("2+2?", [{"type": "text", "text": "Four."}], "3+3?", "Six.")},
    "weighted": {
        "messages": [
            m | {"weight": at > 1} for at, m in enumerate(said("2+2?", "Five.", "3+3?", "Six."))
        ]
    },
    "tools": {
        "messages": [
            *said("2+2?"),
            {"role": "assistant", "tool_calls": [CALL]},
            RESULT,
            said("", "Four.")[1],
        ],
        "tools": [{"type": "function", "function": TOOL}],
    },
}
ANSWERS = {"plain": ["Four.", "Six."], "parts": ["Four.", "Six."], "weighted": ["Six."]}
ANSWERS["tools"] = ["add", "Four."]
tokenizer = chats.save_tokenizer(sys.argv[1], "")
tokenizer.bos_token = "<s>"


def turns(file, kind):
    """The whole text, and each run of it that is trained on."""
    tokenizer.chat_template = file.read_text()
    record = json.loads(json.dumps(RECORDS[kind]))
    text, is_trained = Template(tokenizer).trained_text(Conversation.of(record, "messages"))
    runs = re.finditer(b"\x01+", is_trained.tobytes())
    return text, [text[run.start() : run.end()] for run in runs]


def stop_of(turn, answer):
    """The tags after the answer."""
    return re.findall(r"<[^<>\s]+>|\[[^][\s]+\]", turn.rpartition(answer)[2])


refused, differing = defaultdict(list), []
files = sorted((Path(trl.__file__).parent / "chat_templates").glob("*.jinja"))
for file in files[:: int(sys.argv[2])]:
    twin = file.with_stem(f"{file.stem}_training")
    for kind, answers in ANSWERS.items():
        try:
            text, found = turns(file, kind)
        except ValueError as error:
            refused[kind].append(f"{file.stem}: {error}")
            continue
        trained = "".join(found)
        assert all(answer in trained for answer in answers) and "'type'" not in trained, file.stem
        assert not re.search(r"\d\+\d|Five|Result", trained), (file.stem, found)
        try:
            theirs = turns(twin, kind)[1] if twin.exists() else found
        except ValueError:
            continue
        if len(found) != len(theirs) or any(
            stop_of(a, answer)[-1:] != stop_of(b, answer)[-1:]
            for a, b, answer in zip(found, theirs, answers, strict=False)
        ):
            differing.append([file.stem, kind, found, theirs])
print(json.dumps({"count": len(files), "refused": refused, "differing": differing}))
