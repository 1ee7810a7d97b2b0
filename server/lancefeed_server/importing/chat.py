"""`--chat`: conversations as `input_ids`, with `labels` for the assistant's turns alone."""

import json
import pickle
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from lancefeed_core.columns.describe import IGNORED_LABEL
from lancefeed_core.messages import quoted, unknown
from lancefeed_server.importing import text
from lancefeed_server.needs import needing

HELPERS = ("tools", "prompt")  # columns that belong to a conversation, if they are there
_SHARE_GPT = {"human": "user", "gpt": "assistant", "observation": "tool"}
_SHARE_GPT |= {role: role for role in ("system", "user", "assistant", "tool")}
_MARKED = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")
_PROBE = "\ue000"  # which no template has
_CANNOT_TELL = (
    "so the assistant's tokens cannot be told: put {% generation %} marks in the template"
)

Message = dict[str, Any]


@dataclass(frozen=True)
class Chat:
    columns: tuple[str, ...]
    tokenizer: bytes = field(repr=False)  # pickled, so that every process has the very same one
    identity: str

    @classmethod
    def of(cls, columns: Sequence[str], name: str) -> "Chat":
        kind = needing("transformers", "transformers", "--chat").AutoTokenizer
        try:
            tokenizer = kind.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise ValueError(f"the tokenizer {quoted(name)} cannot be loaded: {error}") from None
        if not (tokenizer.chat_template and tokenizer.is_fast):
            raise ValueError(
                f"--chat needs a fast tokenizer with a chat template, unlike {quoted(name)}"
            )
        identity = text.identity(tokenizer.backend_tokenizer.to_str(), str(tokenizer.chat_template))
        return cls(tuple(columns), pickle.dumps(tokenizer), identity)

    def added_to(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        names, tokenizer = batch.schema.names, _loaded(self.tokenizer)
        for column in self.columns:
            if column not in names:
                raise ValueError(f"--chat: {unknown('column', column, names)}")
            rows = batch.select([n for n in {column, *HELPERS} if n in names]).to_pylist()
            encoded = [_encoded(tokenizer, _conversation(row, column), row) for row in rows]
            prefix = f"{column}_" if self.columns[1:] else ""
            tokens, length = text.fields(f"{prefix}input_ids", self.identity)
            for own, values in [
                (tokens, [ids for ids, _ in encoded]),
                (length, [len(ids) for ids, _ in encoded]),
                (tokens.with_name(f"{prefix}labels"), [labels for _, labels in encoded]),
            ]:
                batch = batch.append_column(own, pa.array(values, own.type))
        return batch


_loaded = lru_cache(1)(pickle.loads)


def _parsed(value: Any) -> Any:
    """JSON text as its value. A typed record has a null for each field that only others have."""
    try:
        return json.loads(value) if isinstance(value, str) else _without_nulls(value)
    except ValueError:
        return value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _listed(value: Any) -> Any:
    found = _parsed(value)
    return _parsed(found) if isinstance(found, str) else found  # as JSON within JSON


def _conversation(row: dict[str, Any], column: str) -> tuple[list[Message], int]:
    """The messages, and how many of the first are a prompt, from a column of its own."""
    own, prompt = _listed(row[column]), _listed(row.get("prompt")) if column != "prompt" else None
    if not (isinstance(own, list) and own and all(isinstance(each, dict) for each in own)):
        raise ValueError(f"column {quoted(column)} must hold a list of messages")
    messages = list(map(_message, own))
    before = list(map(_message, prompt)) if isinstance(prompt, list) else []
    return messages if messages[: len(before)] == before else before + messages, len(before)


def _message(given: Message) -> Message:
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message:
        speaker, content = message.get("from"), message.get("value", "")
        if speaker == "function_call":
            calls = _parsed(content)
            made = [
                {"type": "function", "function": c}
                for c in (calls if isinstance(calls, list) else [calls])
            ]
            return {"role": "assistant", "content": "", "tool_calls": made}
        if speaker not in _SHARE_GPT:
            raise ValueError(
                f"a message needs a role, or a `from` such as human, not {speaker!r:.50}"
            )
        return {"role": _SHARE_GPT[speaker], "content": content}
    for call in message.get("tool_calls", ()):
        if "arguments" in (function := call.get("function", call)):  # templates want no JSON text
            function["arguments"] = (
                _listed(given) if isinstance(given := function["arguments"], str) else given
            )
    return {"content": ""} | message


def _encoded(
    tokenizer: Any, conversation: tuple[list[Message], int], row: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    (messages, prompts), tools = conversation, _listed(row.get("tools")) or None
    turns = [
        at for at, each in enumerate(messages) if each["role"] == "assistant" and at >= prompts
    ]
    if not turns or not turns[0]:
        raise ValueError("a conversation needs a turn of the assistant's, after another one")
    render = partial(_rendered, tokenizer, tools)
    whole = render(messages)
    encoded = tokenizer(whole, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    ids, ends = np.array(encoded["input_ids"], np.int32), np.array(encoded["offset_mapping"])[:, 1]
    if _MARKED.search(tokenizer.get_chat_template(tools=tools)):
        marked = render(
            messages, tokenize=True, return_dict=True, return_assistant_tokens_mask=True
        )
        is_answer = np.array(marked["assistant_masks"], bool)
        if prompts:
            is_answer &= ends > _span(render, messages, turns[0], whole)[0]
    else:
        spans = [_span(render, messages, turn, whole) for turn in turns]
        is_answer = np.any([(start < ends) & (ends <= stop) for start, stop in spans], axis=0)
    if not is_answer.any():
        raise ValueError(f"the template shows nothing of the assistant's, {_CANNOT_TELL}")
    return ids, np.where(is_answer, ids, IGNORED_LABEL).astype(np.int32)


def _rendered(tokenizer: Any, tools: Any, messages: list[Message], **options: Any) -> Any:
    try:
        return tokenizer.apply_chat_template(messages, tools, **{"tokenize": False} | options)
    except Exception as error:  # a template may raise anything
        raise ValueError(f"the chat template refuses it: {error}") from None


def _span(
    render: Callable[..., str], messages: list[Message], turn: int, whole: str
) -> tuple[int, int]:
    """The characters that a model would have to write for that turn."""
    prompt, answered = (
        render(messages[:turn], add_generation_prompt=True),
        render(messages[: turn + 1]),
    )
    probed = render([*messages[:turn], {"role": "assistant", "content": _PROBE}])
    lead, _, ending = probed.removeprefix(prompt).partition(_PROBE)
    if lead.strip() and prompt == render(messages[:turn]):
        raise ValueError(f"the template has no prompt for the assistant, {_CANNOT_TELL}")
    if whole.startswith(prompt) and answered.startswith(prompt):
        if whole.startswith(answered):
            return len(prompt), len(answered)
        # Some write the last turn otherwise, as with its thinking. It still has the same ending.
        is_clear = ending.strip() and answered.find(ending, len(prompt)) + len(ending) == len(
            answered
        )
        if is_clear and (end := whole.find(ending, len(prompt))) >= 0:
            return len(prompt), end + len(ending)
    raise ValueError(f"the template rewrites earlier turns, {_CANNOT_TELL}")
