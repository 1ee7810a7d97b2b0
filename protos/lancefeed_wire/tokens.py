"""What a bearer token and a job's name may be."""

from pathlib import Path

MAX_JOB_CHARACTERS = 128


def clean_token(text: str) -> str | None:
    """Returns a token as it is sent.

    Tokens come from files and pastes, so a byte-order mark and space around them are dropped.
    """
    token = text.removeprefix("\ufeff").strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("a token is one line of printable ASCII characters")
    return token or None


def tokens_in(file: Path) -> list[str]:
    """Reads the tokens in a file, one on each line."""
    try:
        tokens = [
            token for line in file.read_text("utf-8").splitlines() if (token := clean_token(line))
        ]
    except ValueError:
        raise ValueError(f"{file} must hold lines of printable ASCII, saved as UTF-8") from None
    if not tokens:
        raise ValueError(f"{file} holds no token")
    return tokens
