"""Draws query nodes, and their positives and negatives, from one snapshot's links.

Every draw is a function of a key and of its slot in the batch, so it is the same on any number of ranks.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.distributed.partition_book import PartitionBook
from good_dist.nn.sparse import CsrMatrix
from good_dist.sampling import keyed
from good_dist.sampling.pair_pools import contains
from good_dist.tasks.listed_negatives import given_non_links
from good_sharding.snapshots import Dataset, Snapshot

POSITIVES = 8  # for each query
NEGATIVES = 56  # for each query
# This share of the queries is drawn from the nodes that have links. The rest teach which nodes have none.
LINKED_QUERY_SHARE = 0.8
# This share of the negatives is drawn by degree, as popular nodes make up most of the softmax's sum.
POPULAR_NEGATIVE_SHARE = 0.5
GIVEN_NEGATIVES = 8  # of a query's negatives are drawn from the non-links that the edge list gives it, if any


class Partners(NamedTuple):
    """Sampled partners of Q queries."""

    node_ids: Tensor  # [Q, M]
    importance: Tensor  # [Q, M]: how many of its query's positives, or negatives, a partner represents


class NodeDistribution:
    """A mixture over the known nodes: a `weighted_share` goes by `weights` [N], and the rest is uniform."""

    def __init__(self, weights: Tensor, weighted_share: float, known_ids: Tensor) -> None:
        if not weights.any():
            weighted_share = 0
        self.probabilities = weighted_share * weights / weights.sum().clamp(min=1e-300)
        self.probabilities[known_ids] += (1 - weighted_share) / len(known_ids)
        self._known_ids = known_ids
        self._cumulative = self.probabilities[known_ids].cumsum(0)

    def sample(self, key: int, slots: Tensor) -> Tensor:
        """A node id for each of `slots`, drawn with replacement."""
        return self.at(keyed.noise(key, slots).double() / 2**63)

    def at(self, quantiles: Tensor) -> Tensor:
        """The node id at each of these quantiles, which lie between 0 and 1."""
        return self._known_ids[torch.searchsorted(self._cumulative[:-1], quantiles)]


class QuerySampler:
    """Samples from a snapshot of labels. It holds every node's degree, and the links of the local nodes.

    Queries and negatives are drawn from the products that are known in `season`.
    """

    def __init__(self, dataset: Dataset, book: PartitionBook, snapshot: Snapshot, season: int) -> None:
        device = book.world.device
        self._book = book
        self._directed = dataset.metadata.directed

        links = CsrMatrix.from_scipy(dataset.rows([snapshot], book.local_ids, "out"), device)
        self._link_offsets = links.offsets.long()
        link_rows = torch.repeat_interleave(self._link_offsets.diff())
        self._link_cells = link_rows * dataset.nodes + links.columns  # local row · N + partner, ascending

        non_links = CsrMatrix.from_scipy(given_non_links(dataset, snapshot)[book.local_ids], device)
        self._non_link_offsets = non_links.offsets.long()
        self._non_link_ids = non_links.columns.long()

        self.degrees = torch.from_numpy(dataset.degrees([snapshot], "out")).to(device)
        in_degrees = torch.from_numpy(dataset.degrees([snapshot], "in")).to(device)
        known_ids = torch.from_numpy(dataset.known_products(season)).to(device).nonzero()[:, 0]
        self._known_count = len(known_ids)
        self.query_distribution = NodeDistribution(self.degrees.sign(), LINKED_QUERY_SHARE, known_ids)
        self._negative_distribution = NodeDistribution(in_degrees, POPULAR_NEGATIVE_SHARE, known_ids)

    def queries(self, count: int, key: int) -> Tensor:
        """The node ids [count] of the queries of a whole batch. Every rank draws the same."""
        slots = torch.arange(count, device=self.degrees.device)
        return self.query_distribution.sample(keyed.key(key, "queries"), slots)

    def partners(self, batch_index: Tensor, rows: Tensor, key: int) -> Partners:
        """The positives and then the negatives of the local `rows` [Q], which are at `batch_index` [Q]."""
        per_query = POSITIVES + NEGATIVES
        slots = batch_index[:, None] * per_query + torch.arange(per_query, device=rows.device)
        positive_slots, negative_slots = slots.split([POSITIVES, NEGATIVES], dim=1)
        positives = self._positives(rows, keyed.key(key, "links"), positive_slots)
        negatives = self._negatives(rows, keyed.key(key, "partners"), negative_slots)
        if len(self._non_link_ids):
            self._mix_in_given(negatives, rows, keyed.key(key, "given"), negative_slots[:, :GIVEN_NEGATIVES])
        return Partners(
            node_ids=torch.cat([positives.node_ids, negatives.node_ids], dim=1),
            importance=torch.cat([positives.importance, negatives.importance], dim=1).float(),
        )

    def _positives(self, rows: Tensor, key: int, slots: Tensor) -> Partners:
        """Uniform draws from each query's links. A query with none gets itself, at an importance of 0."""
        queries = self._book.node_ids[rows, None]
        degrees = self.degrees[queries].long()
        picks = self._link_offsets[rows, None] + keyed.noise(key, slots) % degrees.clamp(min=1)
        has_links = degrees[:, 0] > 0
        node_ids = queries.repeat(1, POSITIVES)
        node_ids[has_links] = self._link_cells[picks[has_links]] % self._book.nodes
        return Partners(node_ids, (degrees / POSITIVES).expand(-1, POSITIVES))

    def _negatives(self, rows: Tensor, key: int, slots: Tensor) -> Partners:
        """Random nodes. One that turns out to be no negative stays, at an importance of 0."""
        node_ids = self._negative_distribution.sample(key, slots)
        is_negative = ~contains(self._link_cells, rows[:, None] * self._book.nodes + node_ids)
        if not self._directed:
            is_negative &= node_ids != self._book.node_ids[rows, None]
        expected_draws = self._negative_distribution.probabilities[node_ids] * NEGATIVES
        return Partners(node_ids, is_negative / expected_draws)

    def _mix_in_given(self, negatives: Partners, rows: Tensor, key: int, slots: Tensor) -> None:
        """Overwrite a query's first negatives with its given non-links, each as heavy as a uniform draw."""
        starts = self._non_link_offsets[rows, None]
        counts = self._non_link_offsets[rows + 1, None] - starts
        has_given = counts[:, 0] > 0
        picks = starts + keyed.noise(key, slots) % counts.clamp(min=1)
        negatives.node_ids[has_given, :GIVEN_NEGATIVES] = self._non_link_ids[picks[has_given]]
        negatives.importance[has_given, :GIVEN_NEGATIVES] = self._known_count / NEGATIVES
