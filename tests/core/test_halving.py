import pytest

from lancefeed_core.halving import first_bad_row, tried_in_halves


def failing_on(*bad):
    def attempt(rows):
        if found := [row for row in bad if rows.start <= row < rows.stop]:
            raise ValueError(found[0])
        return list(range(rows.start, rows.stop))

    return attempt


@pytest.mark.parametrize("bad", [(), (0,), (10,), (3, 4, 9), range(11)])
def test_each_row_comes_once_and_only_bad_ones_fail(bad):
    tried = tried_in_halves(failing_on(*bad), slice(0, 11), lambda error: True)
    found = [row for _, own in tried for row in ([None] if isinstance(own, Exception) else own)]
    assert found == [None if row in bad else row for row in range(11)]
    first = first_bad_row(failing_on(*bad), 11, ValueError)
    assert (first and first[0]) == min(bad, default=None)


def test_an_error_of_another_kind_is_raised():
    with pytest.raises(ValueError):
        first_bad_row(failing_on(2), 4, KeyError)
