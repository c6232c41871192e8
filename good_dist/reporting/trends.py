"""Finds the pairs whose forecast differs most from what they sold in the last season."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from good_dist.reporting.showcase import shown_markets
from good_dist.retrieval.demand import Demand
from good_dist.serving.forecast import Forecast
from good_dist.serving.target_model import TargetModel
from good_sharding.snapshots import Dataset, Snapshot

BEST_SELLERS = 64  # of the last season, and as many of the forecast. Only their pairs are looked at
SHOWN_PAIRS = 8  # that rise, and as many that fall
MIN_CHANGE = 1  # in baskets


def find_trends(dataset: Dataset, forecast: Forecast) -> dict[str, dict[str, Any]]:
    """For each shown market that traded in the last season: its baskets, and its pairs that rise and fall."""
    trends = {}
    for context in shown_markets(forecast) if forecast.has_rates else ():
        last = Snapshot(context, dataset.metadata.whole_seasons - 1)
        if last in dataset.metadata.linked:
            trends[context] = _market_trends(dataset, last, forecast.targets[context])
    return trends


def _market_trends(dataset: Dataset, last: Snapshot, target: TargetModel) -> dict[str, Any]:
    """Pairs are ordered by (λ - n) / √(λ + n + 1), the change from n baskets in units of its noise."""
    demand = target.scorer.demand
    assert demand is not None
    src, dst = _candidate_pairs(dataset, last, demand, target)
    before = dataset.rows([last], np.unique(src), "out")[np.unique(src, return_inverse=True)[1], dst]
    pairs = torch.from_numpy(np.stack([src, dst])).to(target.scorer.device)
    expected = target.scorer.score_pairs(*pairs).double().exp().cpu().numpy()
    change = expected - before
    order = np.argsort(change / np.sqrt(expected + before + 1), kind="stable")

    def describe(indices: NDArray[Any]) -> list[dict[str, Any]]:
        rows = []
        for index in indices[:SHOWN_PAIRS]:
            first, second = dataset.products.table[[src[index], dst[index]]].select("item", "name").rows()
            rows.append(
                {
                    "src": first,
                    "dst": second,
                    "before": float(before[index]),
                    "expected": float(expected[index]),
                }
            )
        return rows

    return {
        "baskets_before": dataset.stats[last].baskets,
        "baskets_expected": demand.baskets,
        "rising": describe(order[change[order] >= MIN_CHANGE][::-1]),
        "falling": describe(order[change[order] <= -MIN_CHANGE]),
    }


def _candidate_pairs(
    dataset: Dataset, last: Snapshot, demand: Demand, target: TargetModel
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The src and dst of all pairs of best sellers whose types link. An undirected pair is there once."""
    sales = np.stack([dataset.sales(last), demand.sales.cpu().numpy()])
    node_ids = np.unique(np.argsort(-sales, axis=1, kind="stable")[:, :BEST_SELLERS])
    types = target.constraints.types.cpu().numpy()[node_ids]
    is_pair = target.constraints.linked_types.cpu().numpy()[np.ix_(types, types)]
    np.fill_diagonal(is_pair, False)
    rows, columns = np.nonzero(is_pair if dataset.metadata.directed else np.triu(is_pair))
    return node_ids[rows], node_ids[columns]
