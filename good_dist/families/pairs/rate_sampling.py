"""Draws what the rate objective learns from, out of one season's labels: queries, single nodes and carts.

A loss that sums over all partners is estimated from three kinds of draw: true partners, nearest neighbours
and popular products. Each is weighed by 1 / the expected number of draws of its product, of all three kinds
together. That is multiple importance sampling: it is unbiased, and has few draws only where little lies.

Every draw is a function of a key and of its place in the batch, so it is the same on any number of ranks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from good_dist.families.pairs.basket_log import BasketLog
from good_dist.families.pairs.count_tables import (
    CountTable,
    KnownProducts,
    ProductDistribution,
    SparsePattern,
)
from good_dist.families.pairs.query_messages import NeighbourGraph
from good_dist.families.pairs.volume import observed_volume
from good_dist.retrieval.carts import MAX_SHOWN, Carts
from good_dist.sampling import keyed
from good_dist.sampling.pair_pools import contains
from good_sharding.snapshots import Dataset, Snapshot

# The draws for each query or cart.
TRUE_PARTNERS = 16
NEAR_PARTNERS = 20
POPULAR_PARTNERS = 28
# This share of the queries is drawn by the root of their degree. The rest teach which nodes have no links.
LINKED_QUERY_SHARE = 0.85
# Popular partners and single nodes are drawn by their degree in the market, in all markets, or evenly.
OWN_DEGREE_SHARE = 0.55
OVERALL_DEGREE_SHARE = 0.2
# A product's degree in this many seasons before counts too, as one that fails to sell again matters.
RECENT_SEASONS = 2
RECENT_WEIGHT = 0.5


class Partners(NamedTuple):
    """The sampled partners of some queries or carts. Every field is [Q, M]."""

    node_ids: Tensor
    counts: Tensor  # the baskets that held the pair, or for a cart 1 if the rest of its basket held the node
    importance: Tensor  # how many of all partners each represents


class SampledNodes(NamedTuple):
    """The fields of `NodeLabels`, with node ids and slots in place of rows."""

    node_ids: Tensor
    slots: Tensor
    degree_shares: Tensor
    sales_shares: Tensor
    importance: Tensor


class Queries(NamedTuple):
    """The queries of a batch that this rank owns. Every field but the last is [Q]."""

    batch_index: Tensor  # among the queries of all ranks
    rows: Tensor  # among the local nodes
    slots: Tensor
    importance: Tensor  # how many of all nodes each represents, in the mean of the batch's markets
    linked: int  # the queries of all ranks that have a link


class RateSampler:
    """Samples from L snapshots of labels of one season. It holds their nodes' totals, but no pairs.

    A batch has S **slots**, each for one of the labels, and `slot_labels` [S] says which. Only products that
    were known before the season are drawn. Those that came during it are sure to have sold, and would teach
    that a product with no history sells. Every rank makes a sampler at the same time.
    """

    def __init__(
        self, dataset: Dataset, log: BasketLog, labels: Sequence[Snapshot], known: KnownProducts
    ) -> None:
        device = log.book.world.device
        self._log = log
        self._book = log.book
        self._known = known
        self._season = int(labels[0].season)
        self.markets = torch.tensor([log.market_index[label.context] for label in labels], device=device)
        volumes = [observed_volume(dataset, label) for label in labels]
        self.occurrences = torch.tensor([volume.occurrences for volume in volumes], device=device)
        total_sales = self.occurrences
        if log.has_baskets:
            total_sales = torch.tensor([volume.sales for volume in volumes], device=device)

        label_of_market = torch.full((len(log.markets),), -1, device=device)
        label_of_market[self.markets] = torch.arange(len(labels), device=device)
        known_sizes = log.basket_nodes.times(known.mask[:, None].float())[:, 0]
        cells, (outgoing, incoming, sales, recent) = self._node_totals(label_of_market, known_sizes)
        label = cells // dataset.nodes
        self._pattern = SparsePattern(cells, len(labels), dataset.nodes)
        degrees = torch.stack([outgoing, incoming] if log.is_directed else [outgoing], dim=1)
        degree_shares = degrees / self.occurrences[label, None]
        self._degree_shares = F.pad(degree_shares, (0, 0, 0, 1))
        self._sales_shares = F.pad((sales if log.has_baskets else outgoing) / total_sales[label], (0, 1))

        recent_totals = recent.new_zeros(len(labels)).index_add_(0, label, recent).clamp(min=1e-12)
        popularity = degree_shares.mean(1) + RECENT_WEIGHT * recent / recent_totals[label]
        own = CountTable(self._pattern, popularity)
        overall = own
        if len(labels) > 1:
            overall = CountTable.of_entries(0 * label, cells % dataset.nodes, popularity, 1, dataset.nodes)
        self._popularity = ProductDistribution(own, OWN_DEGREE_SHARE, overall, OVERALL_DEGREE_SHARE, known)
        linked = CountTable(self._pattern, degree_shares[:, 0].sqrt())
        self._queries = ProductDistribution(linked, LINKED_QUERY_SHARE, overall, 0.0, known)

        # The baskets that can be cut into a cart and a rest, in order of market. An edge list has none.
        is_cart = (log.facts.season == self._season) & (known_sizes > 1) & log.has_baskets
        self._cart_baskets = is_cart.nonzero()[:, 0]
        cart_markets = log.facts.market[self._cart_baskets].long()
        self._first_carts = torch.searchsorted(cart_markets, self.markets)
        self._cart_counts = torch.searchsorted(cart_markets, self.markets, right=True) - self._first_carts

    def queries(self, slot_labels: Tensor, per_slot: int, key: int) -> Queries:
        """This rank's part of a sample of `per_slot` queries for each slot."""
        node_ids, chances = self._draw(self._queries, slot_labels, per_slot, keyed.key(key, "queries"))
        degrees = self._pattern.look_up(self._degree_shares[:, 0], slot_labels[:, None], node_ids)
        batch_index, rows = self._book.find_local(node_ids.flatten())
        importance = 1 / (chances.numel() * chances.flatten()[batch_index].float())
        return Queries(batch_index, rows, batch_index // per_slot, importance, int(degrees.count_nonzero()))

    def partners(self, queries: Queries, slot_labels: Tensor, graph: NeighbourGraph, key: int) -> Partners:
        """The partners of each of this rank's queries."""
        node_ids = self._book.node_ids[queries.rows]
        labels = slot_labels[queries.slots]
        alone = Carts(torch.arange(len(node_ids), device=node_ids.device), node_ids, len(node_ids))
        counts = self._pair_counts(queries.rows, labels)
        partners = self._draw_partners(
            alone, queries.batch_index, labels, counts, graph, keyed.key(key, "partners")
        )
        if self._log.is_directed:
            return partners
        return partners._replace(importance=partners.importance * (partners.node_ids != node_ids[:, None]))

    def nodes(self, slot_labels: Tensor, per_slot: int, key: int) -> SampledNodes:
        """This rank's part of a sample of `per_slot` nodes for each slot."""
        node_ids, chances = self._draw(self._popularity, slot_labels, per_slot, keyed.key(key, "nodes"))
        batch_index, _ = self._book.find_local(node_ids.flatten())
        node_ids = node_ids.flatten()[batch_index]
        slots = batch_index // per_slot
        return SampledNodes(
            node_ids=node_ids,
            slots=slots,
            degree_shares=self._pattern.look_up(self._degree_shares, slot_labels[slots], node_ids),
            sales_shares=self._pattern.look_up(self._sales_shares, slot_labels[slots], node_ids),
            importance=1 / (chances.numel() * chances.flatten()[batch_index].float()),
        )

    def carts(
        self, slot_labels: Tensor, per_slot: int, graph: NeighbourGraph, key: int
    ) -> tuple[Carts, Tensor, Partners]:
        """Real baskets, each cut into a cart and a rest that is to be found. Every rank draws the same.

        Return the carts, their slots [C], and candidates for their rests.
        """
        nodes = self._book.nodes
        slots = self._cart_counts[slot_labels].nonzero()[:, 0].repeat_interleave(per_slot)
        labels = slot_labels[slots]
        numbers = torch.arange(len(slots), device=slots.device)
        picks = keyed.noise(keyed.key(key, "baskets"), numbers) % self._cart_counts[labels]
        lines = self._log.basket_nodes.select_rows(self._cart_baskets[self._first_carts[labels] + picks])
        lines = lines.select_entries(self._known.mask[lines.columns])
        cart_index = lines.entry_rows().long()
        node_ids = lines.columns.long()
        cells = cart_index * nodes + node_ids

        # Shuffle each basket, and show its first few products, but never all.
        order = (cart_index + keyed.uniform(keyed.key(key, "shown"), cells).double()).argsort(stable=True)
        position = order.argsort() - lines.offsets[cart_index]
        wanted_sizes = (numbers + keyed.key(key, "sizes") % MAX_SHOWN) % MAX_SHOWN + 1
        is_shown = position < torch.minimum(wanted_sizes, lines.offsets.diff() - 1)[cart_index]

        carts = Carts(cart_index[is_shown], node_ids[is_shown], len(slots))
        rest_cells = cells[~is_shown]
        rest = CountTable(SparsePattern(rest_cells, len(slots), nodes), torch.ones_like(rest_cells).float())
        partners = self._draw_partners(carts, numbers, labels, rest, graph, keyed.key(key, "additions"))
        is_in_cart = contains(cells[is_shown], numbers[:, None] * nodes + partners.node_ids)
        return carts, slots, partners._replace(importance=partners.importance * ~is_in_cart)

    def _node_totals(self, label_of_market: Tensor, known_sizes: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The known nodes of all ranks, as ascending label · N + node id, and four totals of each.

        Those are its outgoing and incoming degrees among the known nodes, its sales, and its recent degree.
        """
        log = self._log
        facts = log.facts
        age = self._season - facts.season
        degrees = ((known_sizes - 1) * facts.pair_weight if log.has_baskets else known_sizes) * (age == 0)
        recent_degrees = log.degrees * ((age > 0) & (age <= RECENT_SEASONS))
        amounts = [
            degrees * (facts.direction >= 0),
            degrees * (facts.direction <= 0),
            age == 0,
            recent_degrees,
        ]
        totals = log.cells.sums(torch.stack(amounts, dim=1))
        sold = totals.any(1).nonzero()[:, 0]
        labels = label_of_market[log.cells.market[sold]]
        node_ids = self._book.node_ids[log.cells.rows[sold]]
        is_kept = (labels >= 0) & self._known.mask[node_ids]
        all_gather = self._book.world.all_gather
        cells, order = all_gather((labels * self._book.nodes + node_ids)[is_kept]).sort()
        return cells, all_gather(totals[sold[is_kept]])[order].unbind(1)

    def _pair_counts(self, rows: Tensor, labels: Tensor) -> CountTable:
        """A row for each of the local `rows` [Q], with its counts of known partners in its `labels` [Q]."""
        log = self._log
        own = log.cells.select(rows, self.markets[labels])
        is_label = (log.facts.season[own.columns] == self._season) & (log.facts.direction[own.columns] >= 0)
        own = own.select_entries(is_label)
        lines = log.basket_nodes.select_rows(own.columns)
        basket_of_line = lines.entry_rows()
        query = own.entry_rows().index_select(0, basket_of_line)
        counts = log.facts.pair_weight[own.columns].index_select(0, basket_of_line)
        if lines.values is not None:
            counts = counts * lines.values
        is_partner = self._known.mask.index_select(0, lines.columns)
        if log.has_baskets:
            is_partner &= lines.columns != self._book.node_ids[rows].index_select(0, query)
        return CountTable.of_entries(query, lines.columns, counts * is_partner, len(rows), self._book.nodes)

    def _draw(
        self, distribution: ProductDistribution, slot_labels: Tensor, per_slot: int, key: int
    ) -> tuple[Tensor, Tensor]:
        """Node ids [S, per_slot], the same on every rank, and the chance of each in one draw."""
        slots = torch.arange(len(slot_labels), device=slot_labels.device)
        node_ids = distribution.at(slot_labels, _strata(slots, per_slot, key))
        return node_ids, distribution.probabilities(slot_labels, node_ids)

    def _draw_partners(
        self,
        carts: Carts,
        numbers: Tensor,
        labels: Tensor,
        table: CountTable,
        graph: NeighbourGraph,
        key: int,
    ) -> Partners:
        """Draw for each of `carts`, which has one of the batch's `numbers`, a label, and a row of `table`."""
        rows = torch.arange(len(numbers), device=numbers.device)
        popular = self._popularity.at(labels, _strata(numbers, POPULAR_PARTNERS, keyed.key(key, "popular")))
        near = _sample_neighbours(carts, graph, _strata(numbers, NEAR_PARTNERS, keyed.key(key, "near")))
        true = table.sample(rows, _strata(numbers, TRUE_PARTNERS, keyed.key(key, "true")))
        # A query with no partners has no true draws. Its places hold any node, at no importance.
        has_partners = table.totals[:, None] > 0
        node_ids = torch.cat([true.where(has_partners, popular[:, :1]), near, popular], dim=1)
        is_drawn = F.pad(has_partners.expand_as(true), (0, NEAR_PARTNERS + POPULAR_PARTNERS), value=True)

        counts = table.counts(rows, node_ids)
        popularity = self._popularity.probabilities(labels, node_ids)
        expected_draws = (
            TRUE_PARTNERS * counts / table.totals[:, None].where(has_partners, 1)
            + NEAR_PARTNERS * _neighbour_probabilities(carts, graph, node_ids)
            + POPULAR_PARTNERS * popularity
        )
        is_counted = is_drawn & (popularity > 0)
        return Partners(node_ids, counts, expected_draws.reciprocal().where(is_counted, 0).float())


def _strata(numbers: Tensor, count: int, key: int) -> Tensor:
    """For each of `numbers` [Q], a random number in each of `count` equal parts of (0, 1): [Q, count].

    Such stratified draws cover a distribution more evenly than independent ones.
    """
    parts = torch.arange(count, device=numbers.device)
    return (parts + keyed.uniform(key, numbers[:, None] * count + parts).double()) / count


def _sample_neighbours(carts: Carts, graph: NeighbourGraph, quantiles: Tensor) -> Tensor:
    """Node ids [C, M]. A quantile's whole part picks a product of the cart, and its fraction a neighbour.

    A product outside the graph gives itself, which is never counted as its own partner.
    """
    sizes = carts.sizes[:, None]
    positions = quantiles * sizes
    first_lines = sizes.cumsum(0) - sizes
    products = carts.node_ids[first_lines + positions.long()]
    starts = graph.edges.offsets[products]
    lengths = graph.edges.offsets[products + 1] - starts
    entries = (starts + (positions.frac() * lengths).long()).where(lengths > 0, 0)
    return graph.edges.columns[entries].long().where(lengths > 0, products)


def _neighbour_probabilities(carts: Carts, graph: NeighbourGraph, node_ids: Tensor) -> Tensor:
    """The chance [C, M] that one draw of `_sample_neighbours` gives each cart's `node_ids` [C, M]."""
    products = carts.node_ids[:, None]
    candidates = node_ids[carts.cart_index]
    is_neighbour = contains(graph.cells, products * graph.edges.width + candidates) | (candidates == products)
    by_line = is_neighbour / (graph.edges.offsets[products + 1] - graph.edges.offsets[products]).clamp(min=1)
    return by_line.new_zeros(node_ids.shape).index_add_(0, carts.cart_index, by_line) / carts.sizes[:, None]
