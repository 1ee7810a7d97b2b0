"""`to_sparse`."""

from dataclasses import replace

from lancefeed._arguments import column_names
from lancefeed._calls.leaves import ragged_leaves_of
from lancefeed._position.chained import Columns, Self


def to_sparse(self: Self, columns: Columns) -> Self:
    """Turns lists into `tf.SparseTensor`s. Only tf.data can read the result.

    Args:
        columns: A column of lists, or several.

    Example:
        >>> ds = lancefeed.from_lance("sample/reviews", columns="tokens").to_sparse("tokens")
        >>> next(iter(ds.batch(2)))["tokens"].indices.numpy().tolist()
        [[0, 0], [0, 1], [0, 2], [1, 0]]
    """
    chain = self._chain
    names = {leaf.name for name in column_names(columns) for leaf in ragged_leaves_of(chain, name)}
    return self._derive(replace(chain, form=replace(chain.form, sparse=chain.form.sparse | names)))
