"""The table that describes the markets."""

import pytest

from good_dist.datasets import markets
from good_dist.datasets.markets import read_markets
from good_dist.jobs.settings import load_config
from good_sharding.errors import UserError
from helpers import write


def markets_of(text, *overrides, contexts=()):
    data = load_config(None, [f"data.markets={write('markets.csv', text)}", *overrides]).data
    return read_markets(data, contexts)


def test_every_other_column_is_kept_as_text():
    table = markets_of(";City;Context;Zip;Zip\n0;Ames;007;50010;\n1; Mason City ;8;05;1")
    assert table.columns == ["context", "City", "Zip", "Zip (5)"]
    assert table.rows() == [("007", "Ames", "50010", None), ("8", "Mason City", "05", "1")]


def test_the_ids_are_under_the_name_in_the_log_or_else_come_first():
    assert markets_of("city,store\nAmes,7", "data.columns.context=Store").rows() == [("7", "Ames")]
    assert markets_of("city,context\nAmes,7", "data.columns.context=Store").rows() == [("7", "Ames")]
    assert markets_of("number,city\n7,Ames", contexts=["7"]).rows() == [("7", "Ames")]


@pytest.mark.parametrize("text", ["city,number\nAmes,7\nAmes,8", "city,number\nAmes,7\nBoone,8"])
def test_a_first_column_that_holds_no_ids_is_refused(text):
    with pytest.raises(UserError, match='no column "context", and its first, "city"'):
        markets_of(text, contexts=["7", "8"])


def test_markets_are_spelled_as_in_the_log_and_are_not_grouped():
    text = "context,size\n7.0,1\n8,2\nnorth,3\n9,4"
    table = markets_of(text, "data.contexts={north: [9]}", contexts=["7", "8.0", "north"])
    assert table["context"].to_list() == ["7", "8.0", "north", "9"]


def test_a_market_may_be_repeated_only_if_its_rows_agree():
    assert markets_of("context,size\n7,big\n7.0,big").rows() == [("7", "big")]
    with pytest.raises(UserError, match='describes "7" twice, with the size "big" and "small"'):
        markets_of("context,city,size\n7,Ames,big\n7,Ames,small")


def test_the_table_is_read_again_only_if_it_has_changed(monkeypatch):
    markets_of("context,size\n7,big")
    with monkeypatch.context() as patch:
        patch.delattr(markets, "read_table")
        assert markets_of("context,size\n7,big").rows() == [("7", "big")]
    assert markets_of("context,size\n7,small").rows() == [("7", "small")]


def test_numbers_are_written_plainly_and_text_is_left_alone():
    table = markets_of('context,size,place\n7,"1.200,5",NA\n8,n/a,"1,2"\n9,80,EU')
    assert table.rows() == [("7", "1200.5", "NA"), ("8", None, "1,2"), ("9", "80", "EU")]


def test_a_table_of_other_markets_is_pointed_out():
    with pytest.warns(UserWarning, match="describes none of the data's markets, such as 1, 2"):
        markets_of("context,size\n7,big", contexts=["1", "2"])
