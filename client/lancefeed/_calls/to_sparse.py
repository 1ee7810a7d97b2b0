"""`to_sparse`."""

from dataclasses import replace

from lancefeed._arguments import column_names
from lancefeed._calls.leaves import ragged_leaves_of
from lancefeed._position.chained import Columns, Self


def to_sparse(self: Self, columns: Columns) -> Self:
    """Makes ragged columns `tf.SparseTensor`s, so only tf.data can read the result."""
    chain = self._chain
    names = {leaf.name for name in column_names(columns) for leaf in ragged_leaves_of(chain, name)}
    return self._derive(replace(chain, form=replace(chain.form, sparse=chain.form.sparse | names)))
