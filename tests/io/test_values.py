"""Numbers, in the ways in which people write them."""

import polars as pl
import pytest

from good_dist.io.values import parse_numbers
from good_sharding.errors import UserError


def test_the_sign_of_a_quantity_is_read_however_it_is_written():
    column = pl.Series("quantity", ["3", "1,5", "1.000", "-2", "(4)", "5-", "0", "0,00", "-0", "1e-3"])
    assert parse_numbers(column, "f", needs_size=False).sign().to_list() == [1, 1, 1, -1, -1, -1, 0, 0, 0, 1]
    with pytest.raises(UserError, match='the quantity "two"'):
        parse_numbers(pl.Series("quantity", ["1", "two"]), "f", needs_size=False)


@pytest.mark.parametrize(
    "column", [["1234.5", "2"], ["1234,5", "2"], ["1,234.5", "2"], ["1.234,5", "2"], ["1 234,5", "\uff12"]]
)
def test_numbers_are_read_with_either_decimal_mark(column):
    assert parse_numbers(pl.Series(column), "f").to_list() == [1234.5, 2]


@pytest.mark.parametrize("bad", ["1,234", "heavy", "nan", "inf"])
def test_an_unclear_number_is_quoted_in_the_error(bad):
    with pytest.raises(UserError, match=bad):
        parse_numbers(pl.Series("weight", ["1", bad]), "f")
