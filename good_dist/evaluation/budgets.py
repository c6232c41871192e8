"""How many queries, links and carts each market is evaluated on, so that cost does not grow with markets.

A few markets each get all of `evaluation.max_queries` and `evaluation.max_links`. More of them share those,
and the dearer a metric is, the fewer markets have it. A static context always gets all, as the protocol of
knowledge-graph papers ranks every held-out link.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from good_dist.evaluation.baselines import FEW_TARGETS, has_many_markets
from good_dist.evaluation.metrics import Cost
from good_dist.retrieval.carts import MAX_SHOWN
from good_dist.sampling import keyed
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window

# A query is scored against every node, and each product of a cart exactly. So a large catalogue gets fewer.
ORDINARY_NODES = 2**16
MIN_QUERIES = 64
MAX_CART_SCORES = 2**22  # carts times nodes
ORDINARY_CARTS = 200
MIN_CARTS = 32

SELECTION_QUERIES = 512  # a ranking metric that picks the best step uses no more, as it is computed often
SELECTION_MARKETS = 16  # the same markets make up a validation split that a test follows
EARLIER_SPLIT_SHARE = 1 / 4  # of the budgets, for that split

# A market's scorer costs a pass over the catalogue, so their number follows the size of the data.
MIN_MARKET_LIMIT = 256
PRODUCTS_PER_MARKET = 1000  # summed over all snapshots
ORDINARY_MARKET_NODES = 2**14
MAX_MEDIUM_MARKETS = 256  # that get the metrics of `Cost.MEDIUM`
MEDIUM_MARKET_SHARE = 1 / 8  # of the limit on markets
HIGH_MARKETS = 8  # that get every metric, and half of the queries
LINK_SHARES = 32  # each of those gets one, which is plenty for metrics that only diagnose
MAX_QUERY_SHARES = 250  # no market gets less of the queries than one of this many


@dataclass(frozen=True)
class Budget:
    """The most queries, links and carts that one context is evaluated on, and its dearest metrics."""

    queries: int
    links: int
    carts: int
    cost: Cost = Cost.HIGH
    is_shared: bool = False  # it is one market's share


def full_budget(job: Job) -> Budget:
    """The budget of a context that shares with no other."""
    settings = job.config.evaluation
    nodes = job.dataset.nodes
    carts = max(MAX_CART_SCORES // nodes, _scaled(ORDINARY_CARTS, nodes, MIN_CARTS))
    return Budget(
        queries=_scaled(settings.max_queries, nodes, MIN_QUERIES),
        links=settings.max_links,
        carts=min(settings.max_queries, carts),
    )


class SplitBudgets:
    """The budgets of a held-out window's contexts, by name. Those with no links, or unsampled, have none."""

    def __init__(self, job: Job, window: Window) -> None:
        metadata = job.dataset.metadata
        self._job = job
        self._full = full_budget(job)
        self.linked = [labels.context for labels in window.labels if labels in metadata.linked]
        markets = [context for context in self.linked if not metadata.is_static(context)]
        is_shared = has_many_markets(job) and len(markets) > FEW_TARGETS
        self._sharing = _sampling_order(job, markets) if is_shared else []

    def for_selection(self, cost: Cost) -> dict[str, Budget]:
        """The budgets for a metric of this cost that picks the best step."""
        queries = min(SELECTION_QUERIES, self._job.config.evaluation.max_queries)
        budget = replace(
            self._full, queries=_scaled(queries, self._job.dataset.nodes, MIN_QUERIES), cost=cost
        )
        markets = self._sharing[:SELECTION_MARKETS]
        return self._unshared(budget) | {market: _share(budget, len(markets)) for market in markets}

    def for_metrics(self, is_final: bool) -> dict[str, Budget]:
        """The budgets for all metrics. By default, only a run's final split tries to reach every market."""
        if limit := self._job.config.evaluation.max_markets:
            markets = self._sharing[:limit]
            shares = {market: _share(self._full, len(markets)) for market in markets}
        elif is_final:
            shares = self._share_out(self._full, self._sharing[: self._market_limit])
        else:
            smaller = _share(self._full, round(1 / EARLIER_SPLIT_SHARE))
            shares = self._share_out(smaller, self._sharing[:SELECTION_MARKETS])
        return self._unshared(self._full) | shares

    def _unshared(self, budget: Budget) -> dict[str, Budget]:
        sharing = set(self._sharing)
        return {context: budget for context in self.linked if context not in sharing}

    def _share_out(self, total: Budget, markets: Sequence[str]) -> dict[str, Budget]:
        """The first few markets get every metric, the next ones all but the dearest, and the rest lists."""
        if len(markets) <= HIGH_MARKETS:
            return {market: _share(total, len(markets)) for market in markets}
        medium_limit = min(int(MEDIUM_MARKET_SHARE * self._market_limit), MAX_MEDIUM_MARKETS)
        medium_count = min(len(markets), max(medium_limit, SELECTION_MARKETS))
        if not self._job.dataset.has_counts:
            medium_count = len(markets)  # or the rest would have no metric at all

        # Every market has a cost of its own, which a small log makes up for with fewer carts.
        carts = _share(total, medium_count * MAX_MEDIUM_MARKETS // max(medium_limit, SELECTION_MARKETS)).carts
        high = replace(_share(total, 2 * HIGH_MARKETS), links=_share(total, LINK_SHARES).links, carts=carts)
        query_shares = min(2 * max(len(markets) - HIGH_MARKETS, HIGH_MARKETS), MAX_QUERY_SHARES)
        medium = replace(_share(total, query_shares), carts=carts, cost=Cost.MEDIUM)
        return (
            dict.fromkeys(markets, replace(medium, cost=Cost.LOW))
            | dict.fromkeys(markets[:medium_count], medium)
            | dict.fromkeys(markets[:HIGH_MARKETS], high)
        )

    @cached_property
    def _market_limit(self) -> int:
        """As many markets as cost about what the data does."""
        dataset = self._job.dataset
        products = int(dataset.stats_column("products").sum())
        limit = max(products // PRODUCTS_PER_MARKET, MIN_MARKET_LIMIT)
        return _scaled(limit, dataset.nodes, SELECTION_MARKETS, ORDINARY_MARKET_NODES)


def _sampling_order(job: Job, markets: Sequence[str]) -> list[str]:
    """The markets in a random order that depends on their names alone. Each sample is a start of this list.

    Proxies are spread evenly through it, and more densely than the others if many of the targets are new.
    """
    task = job.task
    proxies = set(chain.from_iterable(task.proxies.values())).intersection(markets)
    proxy_share = max(len(task.proxies) / len(task.targets), len(proxies) / len(markets))
    shuffled = sorted(markets, key=lambda market: keyed.key("markets", market))
    positions: dict[str, float] = {}
    for is_proxy, other_share in ((True, 1 - proxy_share), (False, proxy_share)):
        group = (market for market in shuffled if (market in proxies) == is_proxy)
        positions |= {market: (number + 0.5) * other_share for number, market in enumerate(group)}
    return sorted(shuffled, key=positions.__getitem__)


def _share(total: Budget, shares: int) -> Budget:
    """One of this many equal shares. It has enough carts to show each number of products once."""
    return replace(
        total,
        queries=max(total.queries // shares, 1),
        links=max(total.links // shares, 1),
        carts=max(total.carts // shares, MAX_SHOWN),
        is_shared=True,
    )


def _scaled(count: int, nodes: int, minimum: int, ordinary_nodes: int = ORDINARY_NODES) -> int:
    """`count` passes over an ordinary catalogue, or as many over a larger one as cost the same."""
    return min(count, max(count * ordinary_nodes // nodes, minimum))
