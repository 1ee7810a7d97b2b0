"""What an epoch has given of each stored row, through all the versions that it has read."""

from collections.abc import Iterable, Iterator

import numpy as np

from lancefeed_core.arrays import Indices
from lancefeed_core.contexts import contextmanager
from lancefeed_core.order.draws import widened
from lancefeed_core.remnants import Pieces, Remnants
from lancefeed_server.delivery.view import View
from lancefeed_server.request.admission import Lease
from lancefeed_server.rows.classes import in_parts
from lancefeed_server.rows.pack_plan import PackRelation
from lancefeed_server.rows.rest import RestOfPack, RestOfRows
from lancefeed_server.rows.rows import named
from lancefeed_server.rows.selected import Stored
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.storage.by_id import ById
from lancefeed_wire.v1 import lancefeed_pb2 as pb

_SEQUENCES_AT_ONCE = 1 << 14
_PLACE_BITS = 33
_WHOLLY, _FIRST_TAG = 1, 2


class _Tally:
    def __init__(self) -> None:
        self._by_id = ById()
        self.has_known_rows = False

    def _room(self, view: View, stored: Stored, row_bytes: int) -> Lease:
        resources = view.table.resources
        size = max(self._by_id.nbytes, view.table.snapshot.rows) + row_bytes * stored.count
        if size > resources.budget.capacity_bytes:
            raise ValueError(
                f"following this table takes {size >> 20:,} MiB: the operator must raise "
                "--memory-mib"
            )
        return resources.results.room_for(size)


class RowTally(_Tally):
    """Counts what an epoch has yet to give.

    It holds for each row one more than the times that it has yet to come. A row keeps the draw that
    it had when it joined the epoch, unless its weight has become 0.
    """

    @contextmanager
    def at(self, view: View, draws_key: int) -> Iterator[RestOfRows]:
        relation, measures = view.relation.numbered, view.measures
        assert isinstance(relation, StoredRelation)
        self._stored, weights, classes = relation.stored(), measures.weights, measures.classes
        with self._room(view, self._stored, 3):
            left = self._by_id.get(view.table.snapshot, self._stored.selection)
            self.has_known_rows = bool(left.any())
            drawn = weights.draws.times(len(left), draws_key) if weights else None
            left = left if drawn is None else widened(left, int(drawn.max(initial=0)) + 1)
            counts = np.zeros(len(measures.counts.classes))
            for part in in_parts(left):
                own = left[part]
                is_new = own == 0
                own += is_new * np.uint8(2) if drawn is None else is_new * (drawn[part] + 1)
                own -= 1
                if weights:
                    own *= weights.of(part) > 0
                if classes:
                    counts += np.bincount(classes.codes[part], own, len(counts))
            self._left = left
            yield RestOfRows.of(left, tuple(map(int, counts)))

    def start_anew(self, view: View, draws_keys: dict[int, int]) -> None:
        """Forgets what these classes have given, since each has begun another cycle."""
        weights, classes, left = view.measures.weights, view.measures.classes, self._left.copy()
        assert classes
        for key in {*draws_keys.values()}:
            is_new = np.isin(
                classes.codes, [code for code in draws_keys if draws_keys[code] == key]
            )
            drawn = weights.draws.times(len(left), key)[is_new] if weights else np.ones(1, np.uint8)
            left = widened(left, int(drawn.max(initial=0)) + 1)
            left[is_new] = drawn
        self._left = left

    def give(self, view: View, given: Iterable[Indices]) -> None:
        left = self._left + 1  # a copy, since the leg's own order reads the other
        for numbers in given:
            np.subtract.at(left, numbers, left.dtype.type(1))
        self._by_id.put(view.table.snapshot, self._stored.selection, left)


class PackTally(_Tally):
    """A document that is partly given has a tag, under which are the edges of those parts."""

    def __init__(self) -> None:
        super().__init__()
        self._edges = np.zeros(0, np.int64)  # ascending: a tag, and then a place
        self._sizes = np.zeros(_FIRST_TAG, np.int64)  # for each tag, with the marks

    @contextmanager
    def at(self, view: View, draws_key: int) -> Iterator[RestOfPack]:
        relation = _pack_relation(view)
        self._stored, packed = relation.before.stored(), relation.rows()
        with self._room(view, self._stored, 10):
            self._tags = tags = self._by_id.get(view.table.snapshot, self._stored.selection)
            self.has_known_rows = bool(tags.any())
            cut = np.flatnonzero(tags >= _FIRST_TAG)
            pieces = self._pieces(cut, tags[cut].astype(np.int64))
            sizes = packed.lengths(pieces.documents) + packed.clause.marks
            if len(changed := pieces.documents[sizes != self._sizes[tags[pieces.documents]]]):
                raise ValueError(
                    f"{named(self._stored, changed[:1])} has changed its length, and this epoch "
                    "has given a part of it: resume without follow=True, or pack with whole=True"
                )
            documents, counts = np.unique(pieces.documents, return_counts=True)
            each = widened((tags == 0).view(np.uint8), int(counts.max(initial=0)))
            each[documents] = counts
            remnants = Remnants(packed.clause, each, pieces, packed.lengths)
            classes = (remnants.count,) * len(view.measures.counts.classes)
            yield RestOfPack(remnants, packed.count, classes)

    def give(self, view: View, given: Iterable[Indices]) -> None:
        packed, tags, edges = _pack_relation(view).rows(), self._tags, [self._edges]
        sequences = np.sort(np.concatenate([np.zeros(0, np.int64), *given]))
        clause, sizes = packed.clause, [self._sizes]
        is_truncated = clause.whole and clause.overlong == pb.Pack.TRUNCATE
        for first in range(0, len(sequences), _SEQUENCES_AT_ONCE):
            found = packed.segments(sequences[first : first + _SEQUENCES_AT_ONCE])
            is_whole = (found.sizes == found.lengths + clause.marks) | is_truncated
            tags[found.documents[is_whole]], found = _WHOLLY, found[~is_whole]
            untagged = found[tags[found.documents] == 0]
            new, places = np.unique(untagged.documents, return_index=True)
            tags = widened(tags, (count := sum(map(len, sizes))) + len(new))
            tags[new] = count + np.arange(len(new))
            sizes.append(untagged.lengths[places] + clause.marks)
            starts = (tags[found.documents].astype(np.int64) << _PLACE_BITS) + found.starts
            edges.append(_unpaired(starts, starts + found.sizes))
        self._edges, self._sizes = _unpaired(*edges), np.concatenate(sizes)
        self._by_id.put(view.table.snapshot, self._stored.selection, tags)

    def _pieces(self, documents: Indices, tags: Indices) -> Pieces:
        """Returns what has not been given of these."""
        document_of = np.full(len(self._sizes), -1)
        document_of[tags] = documents
        owners = document_of[self._edges >> _PLACE_BITS]
        given = ((owners << _PLACE_BITS) + (self._edges & ((1 << _PLACE_BITS) - 1)))[owners >= 0]
        starts = documents << _PLACE_BITS
        edges = _unpaired(given, starts, starts + self._sizes[tags])
        documents, starts = np.divmod(edges[::2], 1 << _PLACE_BITS)
        return Pieces(documents, starts, edges[1::2] - edges[::2])


def _pack_relation(view: View) -> PackRelation:
    relation = view.relation.numbered
    assert isinstance(relation, PackRelation)
    return relation


def _unpaired(*edges: Indices) -> Indices:
    """Drops the edges at which two parts meet. Where two parts meet, there is no edge."""
    places, counts = np.unique(np.concatenate(edges), return_counts=True)
    return places[counts % 2 == 1]
