"""What a bearer token and a job's name may be."""

MAX_JOB_CHARACTERS = 128


def clean_token(text: str) -> str | None:
    """Tokens come from files and pastes, so a byte-order mark and space around them are dropped."""
    token = text.removeprefix("\ufeff").strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("a token is one line of printable ASCII characters")
    return token or None
