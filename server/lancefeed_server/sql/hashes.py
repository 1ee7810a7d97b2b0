"""`hash(a, b, ...)`, which Lance lacks. Users' models depend on its values, so they are fixed.

It is the first 18 decimal digits in the MD5 of its arguments as text, joined by unit separators.
"""

from sqlglot.tokens import TokenType

from lancefeed_server.sql.checks import tokenize
from lancefeed_server.sql.limits import check_limits

_START = "CAST(concat('0', substr(translate(md5(concat(CAST(("
_BETWEEN = ") AS STRING), chr(31), CAST(("
_END = ") AS STRING))), 'abcdef', ''), 1, 18)) AS BIGINT)"
_OPENERS = {TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE}
_CLOSERS = {TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE}


def with_hashes(sql: str) -> str:
    """Spells each call out. The brackets in `sql` must match."""
    if "hash" not in sql.lower():
        return sql
    tokens, parts, done = tokenize(sql), list[str](), 0
    is_hash: list[bool] = []  # for each open bracket
    for before, token in zip([tokens[0], *tokens], tokens, strict=False):
        start, text = token.start, None
        if token.token_type in _OPENERS:
            name = sql[before.start : before.end + 1].lower()
            is_hash.append(name == "hash" and token.token_type == TokenType.L_PAREN)
            start, text = before.start, _START if is_hash[-1] else None
        elif token.token_type == TokenType.COMMA and is_hash[-1]:
            text = _BETWEEN
        elif token.token_type in _CLOSERS and is_hash.pop():
            text = _END
        if text:
            parts, done = [*parts, sql[done:start], text], token.end + 1
    spelled = "".join([*parts, sql[done:]])
    check_limits(tokenize(spelled))
    return spelled
