"""A record's messages, from the many ways in which datasets write them to one."""

import json
import re
from dataclasses import dataclass
from typing import Any

from lancefeed_core.messages import quoted

HELPERS = ("tools", "prompt", "system")  # columns that belong to a conversation, if they are there
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
_ROLES |= {"observation": "tool", "function_response": "tool"}

IMAGE = "\U000f0f02"  # It stands in a message's text for an image. No template has it.
# As LLaVA writes it. The line break only sets the mark apart, and a template has its own layout.
_IMAGE_MARK = re.compile(r"<image>\n|\n<image>$|<image>")

Message = dict[str, Any]


@dataclass(frozen=True)
class Conversation:
    """Holds a chat in one standard form.

    Each message has a `role`, text as its `content`, and `tool_calls` only if it makes some.
    """

    messages: list[Message]
    trained: frozenset[int]  # the places of those that the model is to learn
    tools: list[Any] | None = None

    @classmethod
    def of(cls, row: dict[str, Any], column: str, has_marks: bool = False) -> "Conversation":
        """Reads a conversation from a row.

        With `has_marks`, `<image>` in a text stands for an image, as an image part does.
        """
        own = _listed(row[column])
        if not (isinstance(own, list) and own and all(isinstance(each, dict) for each in own)):
            raise ValueError(f"column {quoted(column)} must hold a list of messages")
        prompt = _listed(row.get("prompt")) if column != "prompt" else None
        messages, before = list(map(_message, own)), []
        if isinstance(prompt, list):
            before = list(map(_message, prompt))
            if messages[: len(before)] != before:
                own, messages = prompt + own, before + messages
        _check_image_order(own)
        system = _system(row.get("system"), messages[0])
        messages, untrained = system + messages, len(system) + len(before)
        if has_marks:
            messages = [m | {"content": _IMAGE_MARK.sub(IMAGE, m["content"])} for m in messages]
        weights = [message.pop("weight", 1) for message in messages]
        if others := [weight for weight in weights if weight not in (0, 1)]:
            raise ValueError(f"a message's weight is 0 or 1, not {others[0]!r:.50}")
        answers = (at for at, each in enumerate(messages) if each["role"] == "assistant")
        trained = frozenset(at for at in answers if at >= untrained and weights[at])
        if not trained or 0 in trained:
            raise ValueError("a conversation needs a turn of the assistant's, after another one")
        return cls(messages, trained, _listed(row.get("tools")) or None)

    @property
    def images(self) -> int:
        return sum(message["content"].count(IMAGE) for message in self.messages)

    @property
    def tool_names(self) -> list[str]:
        functions = (
            each.get("function", each) for each in self.tools or () if isinstance(each, dict)
        )
        return [each["name"] for each in functions if isinstance(each.get("name"), str)]


def _system(given: Any, first: Message) -> list[Message]:
    if not (text := _text(given)) or first == {"role": "system", "content": text}:
        return []
    if first["role"] == "system":
        raise ValueError("it has both a column `system` and another system message: keep one")
    return [{"role": "system", "content": text}]


def _message(given: Any) -> Message:
    message = {k: v for k, v in given.items() if v is not None} if isinstance(given, dict) else {}
    speaker, value = message.pop("from", None), message.pop("value", "")
    role, content = message.get("role", speaker), message.get("content", value)
    if not isinstance(role, str):
        raise ValueError(f"a message needs a role, or a `from` such as human, not {role!r:.50}")
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    calls = _listed(calls) if isinstance(calls, str) else calls
    if role == "function_call":
        role, content, calls = "assistant", "", _parsed(content)
    if calls:
        message["tool_calls"] = list(map(_call, calls if isinstance(calls, list) else [calls]))
    return message | {"role": _ROLES.get(role.lower(), role.lower()), "content": _text(content)}


def _text(content: Any) -> str:
    """Returns a message's content as plain text.

    Some templates drop a list of parts, and some print it as Python would.
    """
    if isinstance(content, str | None):
        return content or ""
    if not isinstance(content, list):
        return json.dumps(content, ensure_ascii=False)  # as a tool's result may be
    texts: list[Any] = list(map(_part_text, content))
    for part, text in zip(content, texts, strict=True):
        if not isinstance(text, str):
            raise ValueError(
                f"a message has a part that is neither text nor an image: {part!r:.80}"
            )
    return "".join(texts)


def _part_text(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    return IMAGE if part.get("type") in ("image", "image_url") else part.get("text")


def _check_image_order(messages: list[Any]) -> None:
    """Raises if the parts name the images in another order than they stand in.

    A part may give its image's place in the row's list, which a processor never looks at.
    """
    lists = (each["content"] for each in messages if isinstance(each.get("content"), list))
    images = (part for parts in lists for part in parts if _part_text(part) == IMAGE)
    for at, part in enumerate(images):
        if part.get("index", at) != at:
            raise ValueError(
                f"image {at + 1} has the index {part['index']!r:.20}: list the images "
                "in the order in which they come"
            )


def _call(given: Any) -> Message:
    function = given.get("function", given) if isinstance(given, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise ValueError(f"a tool call needs a function's name, unlike {given!r:.80}")
    arguments = function.get("arguments", {})
    function = function | {
        "arguments": _listed(arguments) if isinstance(arguments, str) else arguments
    }
    return {"type": "function"} | (given if "function" in given else {}) | {"function": function}


def _parsed(value: Any) -> Any:
    """Parses a value that is JSON text.

    A typed record has a null for each field that only others have.
    """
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
