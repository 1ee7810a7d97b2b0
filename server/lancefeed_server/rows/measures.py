"""What an order needs to know of a query's rows."""

from dataclasses import dataclass

import numpy as np

from lancefeed_core.arrays import Indices
from lancefeed_core.order.known import Class, Counts
from lancefeed_core.query.classify import Classify
from lancefeed_core.query.clauses import Clauses
from lancefeed_core.query.weigh import Weigh
from lancefeed_server.cache.keys import key_of
from lancefeed_server.rows.classes import Coded, class_name, classes_of
from lancefeed_server.rows.stored import StoredRelation
from lancefeed_server.rows.weights import Weights, weights_of


@dataclass(frozen=True)
class Measures:
    weights: Weights | None = None
    classes: Coded | None = None
    counts: Counts = Counts()  # noqa: RUF009 (a tuple)

    @classmethod
    def of_stored(cls, relation: StoredRelation) -> "Measures":
        measures = relation.plan().query.measures
        sorting = [(clause, own) for clause, own in measures if isinstance(clause, Classify)]
        classes = classes_of(relation, sorting) if sorting else None
        weighing = next(((c, own) for c, own in measures if isinstance(c, Weigh)), None)
        weights = weights_of(relation, *weighing, classes) if weighing else None
        drawn = weights.draws.count if weights else 0
        if not classes:
            return cls(weights, None, Counts(drawn))
        rows = weights.draws.counts if weights else classes.counts
        named = zip(classes.values.to_pylist(), rows.tolist(), strict=False)
        return cls(weights, classes, Counts(drawn, [Class(rows=n, **each) for each, n in named]))

    @classmethod
    def of_packed(cls, clauses: Clauses, rows: int) -> "Measures":
        """Sequences differ in nothing but their source."""
        constants = [each.constant for each in clauses if isinstance(each, Classify)]
        return cls(counts=Counts(0, [Class(class_name(*constants), rows, 0)] if constants else ()))

    @property
    def key(self) -> str:
        return key_of(self.weights and self.weights.key, self.classes and self.classes.key)

    def class_of(self, numbers: Indices) -> np.ndarray:
        return self.classes.codes[numbers] if self.classes else np.zeros(len(numbers), np.uint8)
