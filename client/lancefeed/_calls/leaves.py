"""The tensors that a call names, for the calls that change their form."""

from lancefeed._chain.chain import Chain
from lancefeed_core.columns.describe import Leaf, describe_column
from lancefeed_core.columns.form import is_within
from lancefeed_core.messages import quoted, unknown


def leaves_of(chain: Chain, name: str) -> list[Leaf]:
    schema = chain.storage_schema
    columns = [
        describe_column(schema, index)
        for index, column in enumerate(schema.names)
        if is_within(name, column)
    ]
    found = [leaf for column in columns for leaf in column.leaves if is_within(leaf.name, name)]
    if not found:
        fields = [field.name for column in columns for field in column.masks]
        raise ValueError(unknown("column", name, dict.fromkeys([*schema.names, *fields])))
    return found


def ragged_leaves_of(chain: Chain, name: str) -> list[Leaf]:
    leaves = leaves_of(chain, name)
    ragged = [leaf for leaf in leaves if leaf.ragged_rank]
    if not ragged:
        raise ValueError(f"column {quoted(name)} is not ragged: it is {leaves[0].describe()}")
    if any(leaf.name in chain.form.pads or leaf.name in chain.form.sparse for leaf in ragged):
        raise ValueError(f"column {quoted(name)} is no longer ragged: it is padded or sparse")
    return ragged


def check_free(chain: Chain, names: list[str]) -> None:
    for name in names:
        if name in chain.storage_schema.names:
            raise ValueError(
                f"the mask would replace column {quoted(name)}: rename that column with select()"
            )
