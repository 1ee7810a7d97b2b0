"""Whose each token is."""

import hmac
import json
import logging
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from lancefeed_core.messages import quoted
from lancefeed_server.request.callers import Caller
from lancefeed_server.settings import Settings
from lancefeed_wire.errors import TokenError
from lancefeed_wire.tokens import clean_token, tokens_in

_SHAPE = '{"team": {"token": "...", "datasets": ["vision/*"]}}'

log = logging.getLogger("lancefeed.worker")


class Access:
    """Decides which datasets a token opens.

    Its files are read again when they change, so a token is replaced under running jobs.
    """

    def __init__(self, settings: Settings) -> None:
        self._token_file, self._access_file = settings.token_file, settings.access_file
        self._token = settings.token
        self._refreshing = threading.Lock()
        self._texts = self._read()
        self._callers = self._loaded()

    def caller(self, given: str) -> Caller:
        if not (self._token or self._token_file or self._access_file):
            return Caller()
        if not (found := self._find(given)):
            self.refresh()  # The token may have been added a moment ago.
        if found := found or self._find(given):
            return found
        raise TokenError(
            f"the worker's token is {'wrong' if given else 'missing'}: "
            "pass token=... or set LANCEFEED_TOKEN"
        )

    def refresh(self) -> None:
        with self._refreshing:
            if (texts := self._read()) == self._texts:
                return
            self._texts = texts
            try:
                self._callers = self._loaded()
                log.info("read %s again", " and ".join(map(str, texts)))
            except (OSError, ValueError) as error:
                log.error("%s. The last good one stands", error)

    def _find(self, given: str) -> Caller | None:
        for token, caller in self._callers.items():
            if hmac.compare_digest(given.encode(), token.encode()):
                return caller
        return None

    def _read(self) -> dict[Path, bytes]:
        texts = dict.fromkeys(filter(None, [self._token_file, self._access_file]), b"")
        for file in texts:
            with suppress(OSError):
                texts[file] = file.read_bytes()
        return texts

    def _loaded(self) -> dict[str, Caller]:
        """Reads the tokens and the teams. The tokens that are no team's open every dataset."""
        callers = {self._token: Caller()} if self._token else {}
        if self._token_file:
            callers = dict.fromkeys(tokens_in(self._token_file), Caller())
        if not (file := self._access_file):
            return callers
        try:
            if not self._texts[file].strip():
                raise ValueError("it is empty, or cannot be read")
            teams = json.loads(self._texts[file], object_pairs_hook=_without_repeats)
            if not isinstance(teams, dict):
                raise ValueError(f"it must look like {_SHAPE}")
            for name, entry in teams.items():
                own, caller = _team(name, entry)
                if any(callers.setdefault(token, caller) is not caller for token in own):
                    raise ValueError(f"team {quoted(name)} has a token that is already in use")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the access file {file} is refused: {error}") from None
        return callers


def _team(name: str, entry: Any) -> tuple[list[str], Caller]:
    if not isinstance(entry, dict) or entry.keys() != {"token", "datasets"}:
        raise ValueError(f'team {quoted(name)} must have just "token" and "datasets": {_SHAPE}')
    given, datasets = entry["token"], entry["datasets"]
    listed = given if isinstance(given, list) else [given]
    tokens = [token for each in listed if isinstance(each, str) and (token := clean_token(each))]
    if not tokens or len(tokens) < len(listed):
        raise ValueError(
            f"the token of team {quoted(name)} must be a string that is not empty, or a list"
        )
    if not isinstance(datasets, list) or not all(isinstance(each, str) for each in datasets):
        raise ValueError(f"the datasets of team {quoted(name)} must be a list of patterns")
    return tokens, Caller(name, datasets=tuple(datasets))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{quoted(key)} stands in it twice")
    return dict(pairs)
