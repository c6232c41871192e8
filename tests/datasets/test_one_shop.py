"""A log with no context column is one market."""

import pytest

from good_sharding.errors import UserError
from helpers import dataset_of, edges_of, shop_log

LOG = shop_log().filter(context="north")


@pytest.mark.parametrize(
    ("column", "way_out"),
    [
        ("shopper", "name it in data.columns.context."),
        ("StoreID", "set data.columns.context=StoreID."),
        ("Billing Country", "set 'data.columns.context=Billing Country'."),
    ],
)
def test_it_is_read_as_one_shop_with_a_note(column, way_out):
    LOG.rename({"context": column}).write_csv("log.csv")
    dataset = dataset_of("log.csv")
    assert dataset.metadata.contexts == ["shop"]
    (note,) = [note for note in dataset.notes if "one shop" in note]
    assert note.endswith(way_out)

    LOG.write_csv("named.csv")
    assert edges_of(dataset) == edges_of(dataset_of("named.csv", "data.contexts={shop: north}"))


@pytest.mark.parametrize("setting", ["data.columns.context=store", "data.contexts={all: north}"])
def test_a_column_that_the_settings_count_on_is_still_required(setting):
    LOG.drop("context").write_csv("log.csv")
    with pytest.raises(UserError, match=r'has no column "(store|context)"'):
        dataset_of("log.csv", setting)
