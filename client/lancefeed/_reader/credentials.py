"""What a trainer shows to its workers."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from lancefeed_wire.tokens import clean_token, tokens_in

_last_read: dict[Path, str] = {}


@dataclass(frozen=True)
class Credentials:
    fixed_token: str | None = field(repr=False)
    token_file: Path | None
    tls: tuple[bytes | None, ...] | None = field(repr=False)  # authorities, key, certificate
    tls_files: tuple[str | None, ...] = ()

    @classmethod
    def of(cls, token: str | None, tls_files: tuple[str | None, ...]) -> "Credentials":
        """Reads the token and the TLS files. With no token, it is the environment's."""
        file = None
        if token is None and (name := os.environ.get("LANCEFEED_TOKEN_FILE")):
            file = Path(name).absolute()
            _last_read[file] = tokens_in(file)[-1]
        elif token is None:
            token = os.environ.get("LANCEFEED_TOKEN")
        tls = tuple(Path(path).read_bytes() or None if path else None for path in tls_files)
        return cls(clean_token(token or ""), file, tls or None, tls_files)

    @property
    def token(self) -> str | None:
        """Returns the token to send.

        A file's is read for each call, so that it can be replaced under a running job.
        """
        if not self.token_file:
            return self.fixed_token
        with suppress(OSError, ValueError):  # it is being written
            _last_read[self.token_file] = tokens_in(self.token_file)[-1]
        return _last_read.get(self.token_file)

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {token}"} if (token := self.token) else {}
