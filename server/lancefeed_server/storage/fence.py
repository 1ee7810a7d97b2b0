"""What one team's token may see under the root."""

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import accumulate

from lancefeed_core.messages import quoted
from lancefeed_server.storage import namespaces
from lancefeed_server.storage.root import BRANCHES, SUFFIX, Root, without_query


@dataclass(frozen=True)
class Fence:
    root: Root
    patterns: tuple[str, ...] | None  # None lets everything through

    def may_name(self, name: str) -> bool:
        """Tells by the name alone whether the token may open it, so that the answer tells nothing
        of what there is."""
        table = name.partition(BRANCHES)[0]
        forms = table, table.removesuffix(SUFFIX), table + SUFFIX
        is_inner = namespaces.MANIFEST in name.split("/")
        return self.patterns is None or (any(map(self._matches, forms)) and not is_inner)

    def check_name(self, name: str) -> None:
        if not self.may_name(name):
            raise PermissionError(
                f"the token does not open {quoted(name)}: it opens {list(self.patterns or ())}"
            )

    def shows(self, listed: str) -> bool:
        """Tells whether the token may see a name as the root lists it."""
        return self.patterns is None or (
            self.may_name(listed)
            and (
                self._matches(listed)
                or (self._matches(listed + SUFFIX) and not self.root.is_dataset(listed))
            )
        )

    def holds(self, location: str) -> bool:
        """Tells whether the files there belong to one of the token's datasets, or to nobody's."""
        if self.patterns is None or (inside := self._under_root(location)) is None:
            return True
        folders = list(accumulate(inside.partition(BRANCHES)[0].split("/"), "{}/{}".format))
        for folder in folders:
            if table := namespaces.table_in(self.root, folder):
                return self._matches(table)
        return any(map(self._owns, folders)) and namespaces.MANIFEST not in inside.split("/")

    def _owns(self, folder: str) -> bool:
        short = folder.removesuffix(SUFFIX)
        return self._matches(folder) or (self._matches(short) and not self.root.is_dataset(short))

    def _matches(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.patterns or ())

    def _under_root(self, location: str) -> str | None:
        resolve = os.path.realpath if self.root.is_local else lambda url: without_query(url)[0]
        path, root = f"{resolve(location)}/", resolve(self.root.location).rstrip("/") + "/"
        return path[len(root) : -1] if path.startswith(root) else None
