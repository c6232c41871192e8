"""Samples the baskets of best sellers, so that counting a product's pairs does not grow with the log.

A product that sells little keeps all its baskets. A best seller keeps a sample, in which recent and small
baskets are likeliest, and each stands for 1 / its chance. So counts stay unbiased.
"""

import torch
from torch import Tensor

from good_dist.families.pairs.basket_log import BasketLog
from good_dist.nn.sparse import CsrMatrix
from good_dist.sampling import keyed

PRIORITY_DECAY = 0.3  # a basket's chance is in proportion to exp(-this · its age in seasons) / √its size
# The caps that are tried on a node's paths in one pool, a quarter of an octave apart.
MIN_CAP = 2**9
CAPS = 80


def sample_baskets(log: BasketLog, ages: Tensor, pools: Tensor, max_paths: int) -> CsrMatrix:
    """The local nodes' baskets [local, B], with about `max_paths` paths to other nodes on all ranks together.

    `ages` [B] is infinite for a basket that may not be read. Each of the `pools` [B] is sampled apart, so
    that a small market is not drowned out. An entry's value is what it adds to a count. Every rank calls it.
    """
    facts = log.facts
    is_readable = ages.isfinite()
    node_baskets = log.node_baskets.select_entries(is_readable[log.node_baskets.columns])
    columns = node_baskets.columns
    lengths = log.basket_nodes.offsets.diff() * is_readable
    pool_count = int(pools.max()) + 1 if len(pools) else 1

    paths = log.sum_by_node(pools, lengths, pool_count)
    cap = _path_cap(torch.from_numpy(paths.data).to(ages.device), max_paths, log)
    if cap is None:
        return node_baskets.with_values(facts.pair_weight.index_select(0, columns))

    priorities = (-PRIORITY_DECAY * ages).exp().float() * lengths.clamp(min=1).rsqrt()
    total_priorities = torch.from_numpy(log.sum_by_node(pools, priorities * lengths, pool_count).toarray())
    scales = (cap / total_priorities).masked_fill_(torch.from_numpy(paths.toarray() <= cap), torch.inf)
    segments = node_baskets.entry_rows().long() * pool_count + pools.index_select(0, columns)
    chances = scales.to(ages.device).flatten()[segments].mul_(priorities[columns]).clamp_(max=1)

    # A basket has one random number for all its nodes, so that most pairs are seen from both ends alike.
    snapshot_ids = keyed.noise(keyed.key("snapshots"), (facts.market.long() << 32) + facts.season)
    draws = keyed.uniform(keyed.key("baskets"), snapshot_ids + facts.position)
    is_kept = draws[columns] < chances
    sample = node_baskets.select_entries(is_kept)
    return sample.with_values(facts.pair_weight.index_select(0, sample.columns) / chances[is_kept])


def _path_cap(paths: Tensor, max_paths: int, log: BasketLog) -> float | None:
    """The largest cap under which all ranks' `paths` add up to `max_paths`, or None if they need none."""
    caps = (MIN_CAP * 2 ** (torch.arange(CAPS, dtype=torch.float64, device=paths.device) / 4)).round()
    ascending = paths.sort().values.double()
    below = torch.searchsorted(ascending, caps)
    capped = torch.nn.functional.pad(ascending.cumsum(0), (1, 0))[below] + caps * (len(paths) - below)
    fits = log.book.world.all_reduce(capped) <= max_paths
    if fits.all():
        return None
    return float(caps[(fits.sum() - 1).clamp(min=0)])
