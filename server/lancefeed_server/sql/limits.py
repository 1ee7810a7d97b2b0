"""Bounds on an expression, taken from its tokens.

Lance plans by recursion, so a deep expression overflows the stack and ends the process, and a
short one can ask for terabytes. Parsing would recurse too; these estimates only err upwards.
"""

from dataclasses import dataclass, field

from sqlglot.tokens import Token, TokenType

MAX_DEPTH = 128
MAX_CONDITIONS = 5_000
MAX_CONDITIONS_IN_CALLS = 400  # planning those takes far more than linear time
MAX_LIST_ITEMS = 200_000
MAX_GROWTH = 2_000  # how many times its inputs' size a value may be
_LITERAL_CHARACTERS_PER_INPUT = 64

_CLOSERS = {
    TokenType.L_PAREN: TokenType.R_PAREN,
    TokenType.L_BRACKET: TokenType.R_BRACKET,
    TokenType.L_BRACE: TokenType.R_BRACE,
    TokenType.CASE: TokenType.END,
}
_JUNCTIONS = {TokenType.AND, TokenType.OR}
_BRANCHES = {*_JUNCTIONS, TokenType.WHEN, TokenType.THEN, TokenType.ELSE}
_STATEMENTS = {TokenType.SELECT, TokenType.UNION, TokenType.EXCEPT, TokenType.INTERSECT}
_STRINGS = {TokenType.STRING, TokenType.HEX_STRING, TokenType.NATIONAL_STRING}
# The planner copies the operands of these, so each level of them doubles its work.
_DOUBLING_OPERATORS, _DOUBLING_CALLS = {"between", "in"}, {"coalesce", "ifnull", "nvl", "nvl2"}
_DOUBLING_DEPTH = 10
# For each function that can inflate a value, the argument that says by how much.
_SIZE_ARGUMENT = {
    **dict.fromkeys(["repeat", "array_repeat", "list_repeat", "array_resize", "list_resize"], 1),
    **dict.fromkeys(["lpad", "rpad", "array_to_string", "array_join", "list_join"], 1),
    **dict.fromkeys(["replace", "regexp_replace"], 2),
    "concat_ws": 0,
}
_UNBOUNDED_CALLS = {"generate_series", "range"}


@dataclass
class _Run:
    """The tokens between two separators."""

    height: float = 0
    below: float = 0  # the depth of the deepest group inside
    growth: float = 0
    tokens: list[Token] = field(default_factory=list)
    open_betweens: int = 0


@dataclass
class _Group:
    """The tokens between two brackets."""

    closer: TokenType | None
    function: str = ""
    has_branches: bool = False
    runs: list[_Run] = field(default_factory=lambda: [_Run()])

    @property
    def is_call(self) -> bool:
        return self.function.isidentifier() and self.function != "not"

    @property
    def depth(self) -> float:
        own = _DOUBLING_DEPTH if self.function in _DOUBLING_CALLS else 0
        return own + max(run.height + run.below for run in self.runs)

    @property
    def growth(self) -> float:
        each = [run.growth for run in self.runs]
        return self._factor() * (
            max(each) if self.has_branches or self.function == "in" else sum(each)
        )

    def _factor(self) -> float:
        if self.function in _UNBOUNDED_CALLS:
            raise ValueError(f"{self.function}() can make values of any size, so it is not allowed")
        position = _SIZE_ARGUMENT.get(self.function)
        if position is None or position >= len(self.runs):
            return 2 if self.function == "encode" else 1
        size, *rest = self.runs[position].tokens or [Token.string("")]
        if not rest and size.token_type == TokenType.NUMBER and size.text.isdecimal():
            return max(1, float(size.text))
        if not rest and size.token_type == TokenType.STRING:
            is_count = size.text.strip(" +").isdecimal() and position == 1
            return max(1, float(size.text) if is_count else len(size.text))
        raise ValueError(f"argument {position + 1} of {self.function}() must be a constant")


def check_limits(tokens: list[Token]) -> None:
    """Raises if the SQL is past a limit, or if its brackets do not match, so that it stays inside
    its own pair."""
    groups = [_Group(None)]
    conditions = in_calls = items = 0
    for token in tokens:
        kind, group = token.token_type, groups[-1]
        run = group.runs[-1]
        after_dot = bool(run.tokens) and run.tokens[-1].token_type == TokenType.DOT
        if kind in _CLOSERS and not after_dot:
            name = run.tokens[-1].text.lower() if run.tokens else ""
            run.tokens.append(token)
            groups.append(_Group(_CLOSERS[kind], name if kind == TokenType.L_PAREN else ""))
            _check_depth(len(groups))
        elif kind == group.closer and not after_dot:
            groups.pop()
            outer = groups[-1].runs[-1]
            outer.height += 1
            outer.below = max(outer.below, group.depth)
            outer.growth += group.growth
        elif kind in (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE):
            raise ValueError(f"it has a {token.text} that closes nothing")
        elif kind in _STATEMENTS or kind == TokenType.SEMICOLON:
            raise ValueError(f"it must be one expression, with no {token.text.upper()} in it")
        elif kind == TokenType.COMMA:
            if len(groups) == 1:
                raise ValueError("it has a comma outside brackets: join conditions with AND")
            items += 1
            group.runs.append(_Run())
        elif kind in _BRANCHES and not after_dot and not run.open_betweens:
            conditions += 1
            in_calls += kind in _JUNCTIONS and any(each.is_call for each in groups)
            group.has_branches = True
            group.runs.append(_Run())
        else:
            _extend(run, token)
    if len(groups) > 1:
        raise ValueError("a bracket or a CASE is not closed")
    _check_depth(groups[0].depth)
    if conditions > MAX_CONDITIONS:
        raise ValueError(f"it has more than {MAX_CONDITIONS:,} conditions: use IN (...)")
    if in_calls > MAX_CONDITIONS_IN_CALLS:
        raise ValueError(
            f"it has more than {MAX_CONDITIONS_IN_CALLS} ANDs and ORs inside functions, or beside "
            "CASE or mixed arithmetic: use IN (...), or another filter()"
        )
    if items > MAX_LIST_ITEMS:
        raise ValueError(
            f"its lists have more than {MAX_LIST_ITEMS:,} items: put them in a table, and "
            'join() that with missing="drop"'
        )
    if groups[0].growth > MAX_GROWTH:
        raise ValueError(f"it can make a value over {MAX_GROWTH:,} times the size of its inputs")


def _extend(run: _Run, token: Token) -> None:
    kind = token.token_type
    run.tokens.append(token)
    if kind == TokenType.BETWEEN:
        run.open_betweens += 1
    elif kind == TokenType.AND and run.open_betweens:
        run.open_betweens -= 1
    if kind in _STRINGS:
        run.growth += len(token.text) // _LITERAL_CHARACTERS_PER_INPUT
    elif kind == TokenType.IDENTIFIER or token.text.isidentifier():
        run.growth += 1
    is_doubling = kind not in _STRINGS and token.text.lower() in _DOUBLING_OPERATORS
    run.height += _DOUBLING_DEPTH if is_doubling else 0.5  # an operator and an operand make a level
    _check_depth(run.height)


def _check_depth(depth: float) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} operations deep")
