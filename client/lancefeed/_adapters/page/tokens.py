"""Tokens as text, with the trained ones marked and the borders between documents."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import groupby
from typing import Any

import numpy as np

from lancefeed._adapters.installed import check_installed
from lancefeed_core.columns.describe import MASKS

_SHOWN_TOKENS = 8192  # of a row, with a long run of one token counted once
_LONG_RUN = 4

Decode = Callable[[list[int]], str]


def decoder_of(tokenizer: Any) -> Decode | None:
    """Takes a tokenizer or a processor of Hugging Face's, a model's name, or a tokenizer.json."""
    if isinstance(tokenizer, str | os.PathLike):
        check_installed("tokenizers", extra="text")
        from tokenizers import Tokenizer

        name = os.fspath(tokenizer)
        file = os.path.join(name, "tokenizer.json") if os.path.isdir(name) else name
        tokenizer = (
            Tokenizer.from_file(file) if os.path.isfile(file) else Tokenizer.from_pretrained(name)
        )
    if not hasattr(tokenizer := getattr(tokenizer, "tokenizer", tokenizer), "decode"):
        return None
    return lambda ids: tokenizer.decode(ids, skip_special_tokens=False)


@dataclass(frozen=True)
class TokenView:
    decode: Decode | None = None  # Without it, tokens are shown as numbers.
    masks: Sequence[str] = MASKS  # the columns that choose the trained tokens, beside the labels
    kept: slice = field(default_factory=lambda: slice(None))  # by a trainer that truncates
    skips_first: bool = False  # as a trainer does, since nothing predicts a document's first token

    def helpers_of(self, name: str) -> list[str]:
        """Returns the columns that are shown as a part of that column's text.

        The first is its labels.
        """
        prefix = name.removesuffix("input_ids") if name.endswith("input_ids") else ""
        return [f"{prefix}labels", *self.masks, "segment_ids", "positions"]

    def html(self, name: str, row: dict[str, Any]) -> str:
        tokens = np.array([-1 if each is None else each for each in row[name]], np.int64)
        labels, *others = self.helpers_of(name)
        beside = {
            each: np.array(row[each], float)
            for each in (labels, *others)
            if np.shape(row.get(each, 0)) == tokens.shape
        }
        segments = beside.get("segment_ids", np.ones(len(tokens)))
        choices = [beside[each] > 0 for each in self.masks if each in beside]
        choices += [beside[labels] >= 0] if labels in beside else []
        is_trained = np.all([segments > 0, *choices], axis=0) & bool(choices or self.skips_first)
        if self.skips_first:
            is_trained[np.flatnonzero(np.diff(segments, prepend=-1))] = False
        marked = zip(tokens.tolist(), segments.tolist(), is_trained.tolist(), strict=True)
        return f'<div class="text">{"".join(self._documents(list(marked)[self.kept]))}</div>'

    def _documents(self, marked: list[tuple[int, float, bool]]) -> Iterator[str]:
        room = _SHOWN_TOKENS
        for segment, document in groupby(marked, lambda each: each[1]):
            if room <= 0:
                yield f'<span class="note">and more, of {len(marked):,} tokens</span>'
                return
            if not segment:
                yield f'<div class="document note">padding &times; {len(list(document)):,}</div>'
                continue
            parts = []
            for is_trained, stretch in groupby(document, lambda each: each[2]):
                text, room = self._text([token for token, _, _ in stretch], room)
                parts.append(f"<mark>{text}</mark>" if is_trained and text else text)
            yield f'<div class="document">{"".join(parts)}</div>'

    def _text(self, tokens: list[int], room: int) -> tuple[str, int]:
        """Gives the HTML, and the room that is left. A long run, such as an image's, is counted."""
        runs = [(token, len(list(same))) for token, same in groupby(tokens)]
        parts = []
        for is_long, some in groupby(runs[: max(0, room)], lambda run: run[1] >= _LONG_RUN):
            if is_long:
                note = '{}<span class="note">&times;{:,}</span>'
                parts += [note.format(self._words([token]), count) for token, count in some]
            else:
                parts.append(self._words([token for token, count in some for _ in range(count)]))
        cut = '<span class="note">&hellip;</span>' if 0 < room < len(runs) else ""
        return "".join(parts) + cut, room - len(runs)

    def _words(self, tokens: list[int]) -> str:
        if self.decode and min(tokens) >= 0:
            return escape(self.decode(tokens))
        return "".join(f"{token} " for token in tokens)
