"""Random columns of nested types, with nulls at every depth."""

import pyarrow as pa
from hypothesis import strategies as st

LEAVES = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.uint8(): st.integers(0, 255),
    pa.bool_(): st.booleans(),
    pa.float32(): st.floats(width=32, allow_nan=False, allow_subnormal=False),
    pa.string(): st.text(max_size=3),
    pa.large_binary(): st.binary(max_size=3),
}


nested_types = st.recursive(
    st.sampled_from(list(LEAVES)),
    lambda inner: st.one_of(
        inner.map(pa.list_),
        inner.map(pa.large_list),
        st.builds(pa.list_, inner, st.integers(1, 3)),
        st.builds(pa.map_, st.just(pa.string()), inner),
        st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(pa.struct),
    ),
    max_leaves=4,
)


def values_of(kind):
    if pa.types.is_struct(kind):
        present = st.fixed_dictionaries({field.name: values_of(field.type) for field in kind})
    elif pa.types.is_map(kind):
        present = st.lists(st.tuples(st.text(max_size=2), values_of(kind.item_type)), max_size=2)
    elif pa.types.is_nested(kind):
        size = getattr(kind, "list_size", None)
        present = st.lists(values_of(kind.value_type), min_size=size or 0, max_size=size or 3)
    else:
        present = LEAVES[kind]
    return st.one_of(present, present, st.none())
