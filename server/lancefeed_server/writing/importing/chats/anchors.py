"""Finds each message in what a template has made of a conversation, and checks that it is there.

Searching for its text would not do, since a message may say "user". So each text is rendered with
an anchor at its end, in characters that no template has.
"""

import json
import os
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lancefeed_server.writing.importing.chats.conversation import IMAGE, Conversation, Message

_OPEN, _CLOSE = "\U000f0f00", "\U000f0f01"
_ANCHOR = re.compile(f"{_OPEN}(\\d+)_(\\d+){_CLOSE}")
_CLOSING_TAG = re.compile(r"(\s*</\w+>)?\s*$")  # Some templates look at how a tool's result ends.


class Piece(NamedTuple):
    """A message's text, which is number 0, or the name in one of its calls."""

    message: int
    number: int


def anchored(messages: list[Message]) -> list[Message]:
    found = []
    for at, message in enumerate(messages):
        text, own = message["content"], dict(message)
        if end := _anchor_place(message):
            own["content"] = text[:end] + _anchor(at, 0) + text[end:]
        if calls := own.get("tool_calls"):
            own["tool_calls"] = [
                call
                | {
                    "function": call["function"]
                    | {"name": call["function"]["name"] + _anchor(at, n)}
                }
                for n, call in enumerate(calls, 1)
            ]
        found.append(own)
    return found


def _anchor(message: int, number: int) -> str:
    return f"{_OPEN}{message}_{number}{_CLOSE}"


def _anchor_place(message: Message) -> int:
    """Gives the end of its last words, before any images. It is 0 if it has none."""
    text = re.sub(f"{IMAGE}[\\s{IMAGE}]*$", "", message["content"])
    if not text.strip():
        return 0
    return len(text.rstrip()) if message["role"] == "assistant" else _end_of(text)


def _end_of(text: str) -> int:
    tail = _CLOSING_TAG.search(text, max(0, len(text.rstrip()) - 100))
    return tail.start() if tail else len(text)


@dataclass(frozen=True)
class Rendered:
    text: str  # without the anchors
    ends: dict[Piece, int]  # where each first stood in it

    @classmethod
    def of(cls, with_anchors: str) -> "Rendered":
        first, *rest = _ANCHOR.split(with_anchors)
        texts, ends, size = [first], dict[Piece, int](), len(first)
        for message, number, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            ends.setdefault(Piece(int(message), int(number)), size)
            texts.append(text)
            size += len(text)
        return cls("".join(texts), ends)

    def last_of(self, message: int) -> Piece | None:
        own = (piece for piece in self.ends if piece.message == message)
        return max(own, key=self.ends.__getitem__, default=None)

    def spans(self, conversation: Conversation) -> dict[Piece, slice]:
        """Returns where each piece stands. Raises if the template has lost one."""
        found = {}
        for at, message in enumerate(conversation.messages):
            *earlier, text = message["content"][: _anchor_place(message)].split(IMAGE)
            for lost in (each.strip() for each in earlier if each.strip() not in self.text):
                raise ValueError(
                    f"the chat template leaves out the text {lost!r:.60} of message {at + 1}"
                )
            names = [call["function"]["name"] for call in message.get("tool_calls", ())]
            for number, own in enumerate([text.strip(), *names]):
                if own:
                    found[Piece(at, number)] = self._span(Piece(at, number), own, message["role"])
        for name in (each for each in conversation.tool_names if each not in self.text):
            raise ValueError(f"the chat template leaves out the tool {name!r:.80}")
        return found

    def _span(self, piece: Piece, text: str, role: str) -> slice:
        """Finds where one piece of text stands in the rendered chat.

        A template may write a text as JSON, and may drop or lay out an answer's thinking.
        """
        forms = [text, json.dumps(text, ensure_ascii=False)[1:-1], repr(text)[1:-1]]
        forms += [text.rpartition("</think>")[2].strip()] if role == "assistant" else []
        end = self.ends.get(piece)
        for form in forms if end is not None else ():
            if end is not None and self.text.endswith(form, 0, end):
                return slice(end - len(form), end)
        what = "the call of" if piece.number else "the text"
        raise ValueError(
            f"the chat template leaves out or rewrites {what} {text!r:.60} of message "
            f"{piece.message + 1}, whose role is {role!r:.30}"
        )


def check_trained(
    is_trained: np.ndarray, spans: dict[Piece, slice], trained: frozenset[int]
) -> None:
    for piece, span in spans.items():
        should_be = piece.message in trained
        if (is_trained[span] != should_be).any():
            raise ValueError(
                f"under this chat template, message {piece.message + 1} would "
                f"{'not ' if should_be else ''}be trained on: put {{% generation %}} marks around "
                "just the assistant's turns in it"
            )


def common_start(one: str, other: str) -> str:
    """Returns the text that both start with.

    It never ends within a tag, such as `<|end|>` or `[INST]`.
    """
    common = os.path.commonprefix([one, other])  # noqa: RUF071 (these are not paths)
    return common if common in (one, other) else re.sub(r"[<\[][^<>\[\]\s]*$", "", common)
