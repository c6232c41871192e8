import numpy as np
import pytest
import torch
from torch.nn import functional as F

from helpers import SHOP, dense, model_of, shop_log

PRODUCTS = 40


@pytest.fixture
def model():
    shop_log().write_csv("log.csv")
    return model_of(*SHOP)


def validation_window(model):
    (window,) = model.job.task.per_context(model.job.task.validation)
    return window


def test_a_windows_baskets_add_up_to_the_pairs_and_sales_of_its_snapshots(model):
    dataset = model.job.dataset
    window = validation_window(model)
    features = model.feature_builder.features(window)
    baskets = model.feature_builder.history(window).baskets
    cooccurrences = baskets.cooccurrences(baskets.hops.paths_to_all(torch.arange(PRODUCTS)))

    for is_read, snapshots in (
        (features.groups.is_source, window.source_history),
        (features.groups.is_own_history, window.own_history),
    ):
        sales = sum(map(dataset.sales, snapshots))
        pair_counts = sum(dense(dataset, snapshot) for snapshot in snapshots)
        counts = cooccurrences.counts(is_read[None].float()).view(PRODUCTS, PRODUCTS)
        np.testing.assert_array_equal(counts, pair_counts + np.diag(sales))
        np.testing.assert_array_equal(features.sales.times(is_read[:, None].float())[:, 0], sales)


def test_spectral_embeddings_are_closest_for_products_of_one_shelf(model):
    dataset = model.job.dataset
    features = model.feature_builder.features(validation_window(model))
    directions = F.normalize(features.similarity.spectral[:PRODUCTS])
    cosines = (directions @ directions.T).fill_diagonal_(0).numpy()
    shares_a_shelf = sum(dense(dataset, snapshot) for snapshot in dataset.stats) > 0
    assert cosines[shares_a_shelf].min() > cosines[~shares_a_shelf].max()


def test_the_baskets_of_a_left_out_input_do_not_reach_its_own_scores():
    """Every basket of east is replaced. That changes the scores of north, and not those of east."""

    def scores_of_east_and_north(east_seed):
        shop_log(contexts=["north", "west"]).vstack(shop_log(east_seed, ["east"])).write_csv("log.csv")
        model = model_of(*SHOP, "task.targets=south")
        windows = model.job.task.per_context(model.job.task.validation)
        return [model.predict(window)[0].score_all(torch.arange(PRODUCTS)) for window in windows[:2]]

    east, north = scores_of_east_and_north(east_seed=0)
    new_east, new_north = scores_of_east_and_north(east_seed=1)
    torch.testing.assert_close(east, new_east, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(north, new_north, atol=1e-3)
