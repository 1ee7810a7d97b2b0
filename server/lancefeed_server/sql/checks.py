"""Users' SQL, made safe to hand to Lance.

Lance ignores trailing text, reads a double-quoted name as a string, and accepts functions that
would make workers disagree. Each is either refused here or turned into an error that Lance reports.
"""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import ClassVar

from sqlglot.errors import TokenError
from sqlglot.tokens import Token, Tokenizer, TokenType

from lancefeed_core.messages import quoted
from lancefeed_server.sql.limits import check_limits

MAX_SQL_CHARACTERS = 2_500_000
_VOLATILE_WORDS = {"current_date", "current_time", "current_timestamp", "localtimestamp"}
_VOLATILE_CALLS = {"now", "rand", "random", "today", "uuid", "version"} | _VOLATILE_WORDS
_NEVER_NAMES = {"and", "as", "between", "case", "else", "end", "false", "in", "is", "like", "not"}
_NEVER_NAMES |= {"null", "or", "then", "true", "when"}
_BEFORE_NO_NAME = {TokenType.DOT, TokenType.ALIAS, TokenType.DCOLON}
_BEFORE_NO_NAME |= {TokenType.STRING, TokenType.NUMBER}  # as in INTERVAL '1' day


class _LanceTokenizer(Tokenizer):
    IDENTIFIERS: ClassVar = ["`"]
    IDENTIFIER_ESCAPES: ClassVar = ["`"]
    QUOTES: ClassVar = ["'", '"']
    HEX_STRINGS: ClassVar = [("x'", "'"), ("X'", "'")]
    COMMANDS: ClassVar = set()


def checked(sql: str, definition: Callable[[str], str | None]) -> str:
    """Returns `sql` without comments and in brackets, where Lance refuses trailing text.

    `definition` gives the SQL behind a name that an earlier select made.
    """
    tokens = tokenize(sql)
    parts, expanded, size = [], False, 0
    for index, token in enumerate(tokens):
        before = tokens[index - 1] if index else None
        after = tokens[index + 1] if index + 1 < len(tokens) else None
        text = sql[token.start : token.end + 1]
        _check_token(token, text, after)
        if _is_column(token, text, before, after) and (meaning := definition(token.text)):
            text, expanded = meaning, True
        # Lance would turn some others into AND and OR, which also run the branches not taken.
        if token.token_type == TokenType.CASE and after and after.token_type == TokenType.WHEN:
            text += " true"
        # A space keeps a prefix such as E'...' from changing where Lance ends the string.
        if before and (token.start > before.end + 1 or text[0] == "'"):
            text = " " + text
        parts.append(text)
        size += len(text)
        check_length(size)
    clean = "".join(parts)
    check_limits(tokenize(clean) if expanded else tokens)
    return f"({clean})"


def check_length(characters: int) -> None:
    if characters > MAX_SQL_CHARACTERS:
        raise ValueError(f"a query has at most {MAX_SQL_CHARACTERS:,} characters of SQL")


def tokenize(sql: str) -> list[Token]:
    check_length(len(sql))
    try:
        tokens = _LanceTokenizer().tokenize(sql)
    except TokenError:
        raise ValueError("a quote or a comment is not closed") from None
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise ValueError("it is empty")
    return tokens


def _check_token(token: Token, text: str, after: Token | None) -> None:
    if text[0] == '"' or (text[-1] == '"' and token.token_type == TokenType.NATIONAL_STRING):
        raise ValueError(
            f"double quotes around {quoted(token.text)} could mean a column or a string: "
            "put a column in `backticks` and a string in 'single quotes'"
        )
    if text[-1] == "'":
        return
    if text[0] != "`" and "$" in text:
        raise ValueError("a name with $ in it needs `backticks`")
    is_call = after is not None and after.token_type == TokenType.L_PAREN
    if text.lower() in _VOLATILE_WORDS or (is_call and token.text.lower() in _VOLATILE_CALLS):
        raise ValueError(
            f"{token.text}() is not the same each time, so workers would disagree about the rows: "
            "write the value out, or use shuffle() and take() to sample"
        )


def _is_column(token: Token, text: str, before: Token | None, after: Token | None) -> bool:
    return (
        (text[0] == "`" or (text.isidentifier() and token.text.lower() not in _NEVER_NAMES))
        and not (before and before.token_type in _BEFORE_NO_NAME)
        and not (after and after.token_type in (TokenType.L_PAREN, TokenType.STRING))
    )


def names_in(sql: str) -> set[str]:
    """Returns the columns that it names."""
    tokens = tokenize(sql)
    around = zip(tokens, [None, *tokens], [*tokens[1:], None], strict=False)
    return {
        token.text
        for token, before, after in around
        if _is_column(token, sql[token.start : token.end + 1], before, after)
    }


def with_exact_division(sql: str) -> str:
    """Makes each division one of floats."""
    slashes = [token.start for token in tokenize(sql) if token.token_type == TokenType.SLASH]
    return " * 1.0 ".join(sql[a:b] for a, b in pairwise([0, *slashes, len(sql)]))


def unquoted_names(sql: str, names: Iterable[str]) -> list[str]:
    """Lists the names that stand in the SQL without backticks, and that Lance would read as several
    tokens."""
    candidates = [name for name in names if not name.isidentifier() and name in sql]
    tokens = tokenize(sql) if candidates else []
    ends = {token.end + 1 for token in tokens}
    return [
        name
        for name in candidates
        for token, before in zip(tokens, [None, *tokens], strict=False)
        if sql.startswith(name, token.start)
        and len(name) > token.end + 1 - token.start
        and token.start + len(name) in ends
        and not (before and before.token_type == TokenType.DOT)
    ]
