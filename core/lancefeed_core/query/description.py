"""The one account of a query, from which come its fingerprint, its states and `explain()`."""

import re
from dataclasses import dataclass, field
from typing import Any

Definition = list[str]  # a name and its SQL


@dataclass
class Description:
    """Stored states and fingerprints hold these lists, so what a clause adds is fixed."""

    lines: list[str] = field(default_factory=list)
    rows: list[Any] = field(default_factory=list)  # all that decides the rows, in order
    transforms: list[list[str]] = field(default_factory=list)  # name, version and arguments
    # What decides the rows too, but was not in format 2. It is empty for most queries.
    details: list[Any] = field(default_factory=list)
    has_context: bool = False
    has_sample: bool = False
    filters_before_context: int | None = None  # among `rows`, if others follow it
    _selects: list[list[Definition]] = field(default_factory=list)  # that nothing has used yet

    def define(self, definitions: list[Definition]) -> None:
        """Records the names that one select makes.

        They count only once something depends on them.
        """
        self._selects.append(definitions)

    def decide(self, entry: Any) -> None:
        """Records something that decides the rows, and may use any name so far."""
        if self.has_context and self.filters_before_context is None:
            self.filters_before_context = len(self.rows)
        for select in self._selects:
            if _uses_its_own_names(select):  # `rows` would read the same for one after another
                self.details.append(["together", len(self.rows), len(select)])
            self.rows += select
        self.rows.append(entry)
        self._selects = []

    def depend_on(self, column: str) -> None:
        """Records that the order depends on this column, as it is defined so far."""
        texts = [column]
        for select in reversed(self._selects):
            if used := [each for each in select if any(mentions(t, each[0]) for t in texts)]:
                self.details.append(["order by", *used])
                texts += [sql for _, sql in used]


def mentions(sql: str, name: str) -> bool:
    """Errs towards yes."""
    text, name = sql.lower().replace("``", "`"), name.lower()
    return name in (re.findall(r"\w+", text) if name.isidentifier() else text)


def _uses_its_own_names(select: list[Definition]) -> bool:
    words: set[str] = set()
    for name, sql in reversed(select):
        if words >= set(re.findall(r"\w+", name.lower())) and words:
            return True
        words.update(re.findall(r"\w+", sql.lower()))
    return False
