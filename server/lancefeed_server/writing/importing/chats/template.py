"""Which of the text that a chat template makes is the assistant's own.

A turn starts where the template's prompt for the assistant ends. It ends with the tag that stops
the model, which is what the turn has in common with the same turn as a conversation's last.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from lancefeed_server.needs import needing
from lancefeed_server.writing.importing.chats.anchors import (
    Piece,
    Rendered,
    anchored,
    check_trained,
    common_start,
)
from lancefeed_server.writing.importing.chats.conversation import IMAGE, Conversation, Message

_MARKED = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")
_TAG = re.compile(r"\s*(<[^<>\s]+>|\[[^\[\]\s]+\])")
_PROBE = [{"role": role, "content": "x"} for role in ("user", "assistant", "user")]

Form = Callable[[Message], Message]
Render = Callable[..., Rendered]


def _as_parts(message: Message) -> Message:
    pieces = [each for each in re.split(f"({IMAGE})", message["content"]) if each] or [""]
    parts = [
        {"type": "image"} if each == IMAGE else {"type": "text", "text": each} for each in pieces
    ]
    return message | {"content": parts}


def _as_text(image_token: str, message: Message) -> Message:
    return message | {"content": message["content"].replace(IMAGE, image_token)}


def _with_json_arguments(message: Message) -> Message:
    calls = [
        call | {"function": own | {"arguments": json.dumps(own["arguments"], ensure_ascii=False)}}
        for call in message.get("tool_calls", ())
        for own in [call["function"]]
    ]
    return message | {"tool_calls": calls} if calls else message


_FORMS: tuple[Form, ...] = (dict, _as_parts, _with_json_arguments)  # Templates want one or another.


class _Refusal(ValueError):
    """The template has raised, perhaps only for the form in which it got the messages."""


class _Habits(NamedTuple):
    """How a template ends the assistant's turns, as a small conversation shows it."""

    lacks_stop: bool = False  # The next turn's first tag stops the model, as in GLM.
    has_last_stop: bool = False  # The last turn ends in another tag than the others, as in gpt-oss.
    unasked_prompt: str = ""  # that it puts at the end of every conversation


class Template:
    def __init__(self, tokenizer: Any, image_token: str = "") -> None:
        self.tokenizer, self.image_token, self._forms = tokenizer, image_token, _FORMS
        if image_token:  # A processor is given parts, so its template is best tried on those.
            self._forms = (
                _as_parts,
                lambda message: _with_json_arguments(_as_parts(message)),
                partial(_as_text, image_token),
            )
        # This is what `apply_chat_template` calls, and it tells the marks by character.
        utilities = needing("transformers.utils.chat_template_utils", "transformers", "--chat")
        self._render = utilities.render_jinja_template

    def trained_text(self, conversation: Conversation) -> tuple[str, np.ndarray]:
        """Gives the text, and whether each character is trained on. Both have been checked."""
        errors = []
        for form in self._forms:
            try:
                return self._trained_text(conversation, form)
            except ValueError as error:
                errors.append(error)
        raise next((each for each in errors if not isinstance(each, _Refusal)), errors[0])

    def _trained_text(self, conversation: Conversation, form: Form) -> tuple[str, np.ndarray]:
        render, messages = (
            partial(self._rendered, form, conversation.tools),
            anchored(conversation.messages),
        )
        text, marks = self._text(form, conversation.tools, conversation.messages)
        whole = render(messages)
        spans = whole.spans(conversation)
        if whole.text != text:
            raise ValueError(
                "the chat template goes by what messages say, so their places cannot be told"
            )
        if marks is None:
            text += self._missing_stop(render, messages)
            marks = [
                self._turn(render, messages, at, whole, spans)
                for at in sorted(conversation.trained)
            ]
        else:
            marks = list(_without_untrained(marks, spans, conversation))
        is_trained = np.zeros(len(text), bool)
        for start, stop in marks:
            is_trained[start : len(text) if stop == len(whole.text) else stop] = True
        check_trained(is_trained, spans, conversation.trained)
        return text, is_trained

    def _turn(
        self,
        render: Render,
        messages: list[Message],
        at: int,
        whole: Rendered,
        spans: dict[Piece, slice],
    ) -> tuple[int, int]:
        if (last := whole.last_of(at)) is None:
            raise ValueError(
                f"message {at + 1} is the assistant's, and has neither text nor a call"
            )
        first = min(span.start for piece, span in spans.items() if piece.message == at)
        prompt = render(messages[:at], add_generation_prompt=True)
        earlier = [piece for piece in prompt.ends if whole.ends.get(piece, first + 1) <= first]
        anchor = max(earlier, key=whole.ends.__getitem__, default=None)
        after, there = (whole.ends[anchor], prompt.ends[anchor]) if anchor else (0, 0)
        start = after + len(common_start(prompt.text[there:], whole.text[after:first]))
        if start - after < len(prompt.text) - there:  # The last turn may end unlike the others.
            asking = prompt.text[len(common_start(prompt.text, render(messages[:at]).text)) :]
            if asking and (found := whole.text.find(asking, start, first)) >= 0:
                start = found + len(asking)
        if at == len(messages) - 1:
            return start, len(whole.text)
        end, answered = whole.ends[last], render(messages[: at + 1])
        following = min((span.start for span in spans.values() if span.start >= end), default=None)
        gap = whole.text[end:following]
        tail = answered.text[answered.ends.get(last, len(answered.text)) :]
        ending = common_start(tail, gap)
        needs_tag = self._habits.lacks_stop or (self._habits.has_last_stop and ending != tail)
        if needs_tag and (tag := _TAG.match(gap, len(ending))):
            ending = gap[: tag.end()]
        return start, end + len(ending)

    @cached_property
    def _habits(self) -> _Habits:
        def after_last(messages: list[Message], turn: int, form: Form) -> str:
            rendered = Rendered.of(self._raw_text(form, None, anchored(messages))[0])
            return rendered.text[rendered.ends[Piece(turn, 0)] :]

        for form in self._forms:
            with suppress(ValueError, KeyError):
                asked, tail = after_last(_PROBE[:1], 0, form), after_last(_PROBE[:2], 1, form)
                is_common = bool(common_start(tail, after_last(_PROBE, 1, form)).strip())
                stop = _TAG.match(tail)
                always_prompts = stop and asked == tail and "assistant" in tail[stop.end() :]
                prompt = tail[stop.end() :] if stop and always_prompts else ""
                return _Habits(not tail.strip(), not is_common, prompt)
        return _Habits()

    def _missing_stop(self, render: Render, messages: list[Message]) -> str:
        """Gives the tag that would follow the last turn, without which a model never stops."""
        if not self._habits.lacks_stop or messages[-1]["role"] != "assistant":
            return ""
        role = "tool" if "tool_calls" in messages[-1] else "user"
        ended, longer = render(messages), render([*messages, {"role": role, "content": "x"}])
        last = ended.last_of(len(messages) - 1)
        after = longer.ends.get(last, 0) + len(ended.text) - ended.ends.get(last, 0) if last else 0
        tag = _TAG.match(longer.text, after)
        return tag[0] if tag else self.tokenizer.eos_token or ""

    def _rendered(
        self, form: Form, tools: Any, messages: list[Message], **options: Any
    ) -> Rendered:
        return Rendered.of(self._text(form, tools, messages, **options)[0])

    def _text(
        self, form: Form, tools: Any, messages: list[Message], **options: Any
    ) -> tuple[str, list[tuple[int, int]] | None]:
        """Gives the text, and the ranges within `{% generation %}` if the template has that."""
        text, marks = self._raw_text(form, tools, messages, **options)
        return text if options else text.removesuffix(self._habits.unasked_prompt), marks

    def _raw_text(
        self, form: Form, tools: Any, messages: list[Message], **options: Any
    ) -> tuple[str, list[tuple[int, int]] | None]:
        source = self.tokenizer.get_chat_template(tools=tools)
        is_marked = bool(_MARKED.search(source))
        try:
            (text,), marks = self._render(
                [list(map(form, messages))],
                tools,
                chat_template=source,
                return_assistant_tokens_mask=is_marked,
                **self.tokenizer.special_tokens_map,
                **options,
            )
        except Exception as error:  # a template may raise anything
            raise _Refusal(f"the chat template refuses it: {error}") from None
        return text, marks[0] if is_marked else None


def _without_untrained(
    marks: list[tuple[int, int]], spans: dict[Piece, slice], conversation: Conversation
) -> Iterator[tuple[int, int]]:
    """Leaves out the marks around answers that are part of a prompt, or that weigh nothing."""
    answers = {at for at, each in enumerate(conversation.messages) if each["role"] == "assistant"}
    ends = sorted((span.stop, piece.message) for piece, span in spans.items())
    for start, stop in marks:
        inside = {message for end, message in ends if start < end <= stop}
        if not inside:  # It holds only tags, of the answer that stands beside it.
            before = [message for end, message in ends if end <= start][-1:]
            after = [message for end, message in ends if end > stop][:1]
            inside = answers.intersection(before) or answers.intersection(after)
        if not (inside and inside <= answers - conversation.trained):
            yield start, stop
