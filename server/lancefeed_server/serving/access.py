"""Whose each token is."""

import hmac
import json
import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from lancefeed_core.messages import quoted
from lancefeed_server.request.callers import Caller
from lancefeed_wire.errors import TokenError
from lancefeed_wire.tokens import clean_token

_SHAPE = '{"team": {"token": "...", "datasets": ["vision/*"]}}'

log = logging.getLogger("lancefeed.worker")


class Access:
    def __init__(self, token: str | None, file: Path | None) -> None:
        """`token` opens every dataset."""
        self._token, self._file = token, file
        self._text: bytes | None = None
        self._callers = {token: Caller()} if token else {}
        if file:
            self._load(file, file.read_bytes())

    def caller(self, given: str) -> Caller:
        if not (self._token or self._file):
            return Caller()
        for token, caller in self._callers.items():
            if hmac.compare_digest(given.encode(), token.encode()):
                return caller
        raise TokenError(
            f"the worker's token is {'wrong' if given else 'missing'}: "
            "pass token=... or set LANCEFEED_TOKEN"
        )

    def refresh(self) -> None:
        if not self._file:
            return
        text = b""
        with suppress(OSError):
            text = self._file.read_bytes()
        try:
            if text != self._text:
                self._load(self._file, text)
                log.info("read %s again", self._file)
        except ValueError as error:
            log.error("%s. The last good one stands", error)

    def _load(self, file: Path, text: bytes) -> None:
        self._text, callers = text, {self._token: Caller()} if self._token else {}
        try:
            if not text.strip():
                raise ValueError("it is empty, or cannot be read")
            teams = json.loads(text, object_pairs_hook=_without_repeats)
            if not isinstance(teams, dict):
                raise ValueError(f"it must look like {_SHAPE}")
            for name, entry in teams.items():
                token, caller = _team(name, entry)
                if callers.setdefault(token, caller) is not caller:
                    raise ValueError(f"team {quoted(name)} has a token that is already in use")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the access file {file} is refused: {error}") from None
        self._callers = callers


def _team(name: str, entry: Any) -> tuple[str, Caller]:
    if not isinstance(entry, dict) or entry.keys() != {"token", "datasets"}:
        raise ValueError(f'team {quoted(name)} must have just "token" and "datasets": {_SHAPE}')
    token, datasets = entry["token"], entry["datasets"]
    if not isinstance(token, str) or not (token := clean_token(token)):
        raise ValueError(f"the token of team {quoted(name)} must be a string that is not empty")
    if not isinstance(datasets, list) or not all(isinstance(each, str) for each in datasets):
        raise ValueError(f"the datasets of team {quoted(name)} must be a list of patterns")
    return token, Caller(name, datasets=tuple(datasets))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{quoted(key)} stands in it twice")
    return dict(pairs)
