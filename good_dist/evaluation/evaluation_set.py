"""The held-out pairs and queries of one context, on which the model and every baseline are measured."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from scipy.sparse import csr_array, triu
from torch import Tensor

from good_dist.config.schema import NegativesConfig
from good_dist.evaluation.budgets import Budget, full_budget
from good_dist.evaluation.calibration import WeightedPairs, sample_negatives
from good_dist.evaluation.cart_completion import CartSample
from good_dist.evaluation.gains import HeldOutGains
from good_dist.evaluation.held_out_season import HeldOutSeason
from good_dist.sampling import keyed
from good_dist.sampling.links import LinkTable
from good_dist.tasks.listed_negatives import given_non_links
from good_sharding.errors import UserError
from good_sharding.snapshots import WHOLE, Direction, Snapshot

# With fewer linked products or baskets than these, a bootstrap says little about another sample.
FEW_PRODUCTS = 30
FEW_BASKETS = 10

MAX_KEPT_GAINS = 2**18  # queries times nodes. So few are computed once for all scorers


@dataclass(frozen=True)
class PairSample:
    """Links and negatives. A rank scores its local pairs, which all-gather into the order of all."""

    local_src: Tensor
    local_dst: Tensor
    src: Tensor  # [P], of all ranks
    dst: Tensor  # [P]
    is_link: Tensor  # [P]


@dataclass(frozen=True)
class SetFacts:
    """What a result keeps of its evaluation set, whose samples would take too much memory."""

    context: str
    link_count: int
    query_count: int
    is_thin: bool  # the labels rest on so few baskets or products that resampling them would say nothing
    shares_budget: bool


class EvaluationSet:
    """Fixed samples of the snapshot `labels`, which depend on neither the number of ranks nor `train.seed`.

    They hold only the products that are known by the end of `season`, and by default have the full budget.
    Samples are drawn with collectives when first used, so every rank must use the same ones.
    """

    def __init__(self, season: HeldOutSeason, labels: Snapshot, budget: Budget | None = None) -> None:
        self.job = job = season.job
        self.book = season.book
        self.labels = labels
        self.season = season
        self.budget = budget or full_budget(job)
        self.is_static: bool = job.dataset.metadata.is_static(labels.context)
        # A static context's links in the other splits are neither negatives nor wrong answers.
        self.all_links = Snapshot(labels.context, WHOLE) if self.is_static else labels
        self.is_known = season.is_known  # [N]
        self.link_count: int = job.dataset.stats[labels].edges
        self.type_constraints = season.type_constraints(labels.context)
        self._kept_gains: HeldOutGains | None = None

    @cached_property
    def has_negatives(self) -> bool:
        """Whether any pair that could be linked is not. Every rank reads it."""
        known = len(self.season.known_ids)
        has_one_type = len(self.type_constraints.linked_types) == 1
        if has_one_type and self.job.dataset.stats[self.all_links].edges < known * (known - 1) // 2:
            return True
        return not self.pairs.is_link.all()

    def require_negatives(self) -> None:
        """Refuse labels that link every pair, unless their counts tell pairs apart. Every rank calls it."""
        if not self.has_counts and not self.has_negatives:
            raise UserError(
                f'"{self.labels.context}" links every pair that it could, so no forecast can be judged.'
            )

    @property
    def facts(self) -> SetFacts:
        """The sizes of the labels and of the sample of queries."""
        stats = self.job.dataset.stats[self.labels]
        is_thin = stats.products < FEW_PRODUCTS or 0 < (stats.baskets or 0) < FEW_BASKETS
        return SetFacts(
            self.labels.context, self.link_count, len(self.queries), is_thin, self.budget.is_shared
        )

    @property
    def has_counts(self) -> bool:
        """Whether the labels say how often each pair was bought together in a season."""
        return not self.is_static and self.job.dataset.has_counts

    @property
    def has_baskets(self) -> bool:
        """Whether the labels were counted from baskets, which the dataset still has."""
        return not self.is_static and self.job.dataset.has_baskets

    @cached_property
    def carts(self) -> CartSample:
        """A sample of the held-out baskets."""
        return CartSample.draw(self.job.dataset, self.labels, self.budget.carts)

    @cached_property
    def pairs(self) -> PairSample:
        """A sample of the links, with the non-links that the edge list gives, or else uniform negatives."""
        sample = self._sample_pairs("uniform")
        given = given_non_links(self.job.dataset, self.labels)
        return self._with_negatives(sample, given) if given.nnz else sample

    @cached_property
    def weighted_negatives(self) -> WeightedPairs:
        """An importance sample of all pairs that could have been linked, and were not."""
        is_known = self.is_known.cpu().numpy()
        sales = self.earlier_sales.cpu().numpy()
        link_count = min(self.link_count, self.budget.links) if self.budget.is_shared else self.link_count
        sample = sample_negatives(self.job.dataset, self.labels, is_known, sales, link_count)
        src, dst, weights = (values.to(self.book.world.device) for values in sample)
        types = self.type_constraints.types
        is_allowed = self.type_constraints.linked_types[types[src], types[dst]]
        return WeightedPairs(src[is_allowed], dst[is_allowed], weights[is_allowed])

    @cached_property
    def matched_pairs(self) -> PairSample:
        """The links, with negatives whose products are as popular as theirs."""
        return self._sample_pairs("popularity")

    @cached_property
    def is_new_pair(self) -> Tensor:
        """[P]: which of `pairs` no context had linked before."""
        earlier = self.season.earlier_trade(self.labels.context)
        return self._all_gather_mask(~earlier.is_linked(self.pairs.local_src, self.pairs.local_dst))

    @property
    def earlier_sales(self) -> Tensor:
        """[N]: each product's sales before the held-out season, in all contexts."""
        return self.season.earlier_trade(self.labels.context).sales

    @cached_property
    def ranked_links(self) -> tuple[Tensor, Tensor]:
        """The src [L] and dst [L] of up to `evaluation.max_queries` links, for filtered ranking."""
        max_links = self.job.config.evaluation.max_queries
        pairs = self._links.fixed_sample(max_links, NegativesConfig(), "filtered")
        all_gather = self.book.world.all_gather
        return all_gather(pairs.src[pairs.label]), all_gather(pairs.dst[pairs.label])

    @cached_property
    def queries(self) -> Tensor:
        """[Q]: a fixed sample of the nodes that have a held-out link."""
        linked = self._degrees[0].nonzero()[:, 0].cpu()
        # With one key, markets that sell the same products would all be asked about the same few.
        key = keyed.key("queries", self.labels.context) if self.budget.is_shared else keyed.key("queries")
        return linked[keyed.subset(key, len(linked), self.budget.queries)].to(self.book.world.device)

    def gains(self, queries: Tensor, is_forbidden: Tensor) -> HeldOutGains:
        """What a list for each of a batch of `queries` can gain, less the known products `is_forbidden`."""
        if self._kept_gains is not None:
            return self._kept_gains
        gains = HeldOutGains.of(
            self.known(self.counts(queries)), self.known(self.chance(queries)), is_forbidden
        )
        if len(self.queries) * self.job.dataset.nodes <= MAX_KEPT_GAINS:  # so this is the rank's only batch
            self._kept_gains = gains
        return gains

    def known(self, columns: Tensor) -> Tensor:
        """The known products' columns of [Q, N]. Even at -inf, the others would tie for the last ranks."""
        known_ids = self.season.known_ids
        return columns.index_select(1, known_ids) if len(known_ids) < columns.shape[1] else columns

    def counts(self, queries: Tensor) -> Tensor:
        """[Q, N]: the held-out weight of the link from each query to every node."""
        rows = self.job.dataset.rows([self.labels], queries.cpu().numpy(), "out")
        return torch.from_numpy(rows.toarray()).to(queries.device, torch.float32)

    def chance(self, queries: Tensor) -> Tensor:
        """[Q, N]: the `counts` that the held-out degrees alone would give, degree(u) degree(v) / Σ degree."""
        src_degrees, dst_degrees = self._degrees
        return torch.outer(src_degrees[queries] / (src_degrees.sum() / self.job.sides), dst_degrees)

    def is_linked(self, snapshot: Snapshot, queries: Tensor, direction: Direction) -> Tensor:
        """Boolean [Q, N]: the queries' rows of a snapshot's adjacency matrix."""
        rows = self.job.dataset.rows([snapshot], queries.cpu().numpy(), direction)
        return torch.from_numpy(rows.astype(bool).toarray()).to(queries.device)

    @cached_property
    def _degrees(self) -> tuple[Tensor, Tensor]:
        """The held-out weight [N] of the links out of each node, and of those into it."""

        def degrees(direction: Direction) -> Tensor:
            sums = self.job.dataset.degrees([self.labels], direction, weighted=True)
            return torch.from_numpy(sums).to(self.book.world.device, torch.float32)

        outgoing = degrees("out")
        return outgoing, degrees("in") if self.job.dataset.metadata.directed else outgoing

    @cached_property
    def _links(self) -> LinkTable:
        return LinkTable(self.job, self.book, [self.labels], self.season.number, [self.all_links])

    def _sample_pairs(self, negative_sampler: Literal["uniform", "popularity"]) -> PairSample:
        negatives = NegativesConfig(mix={negative_sampler: 1})
        seed_text = f"exam {self.labels.season}"  # fixes the draw: other words would change every metric
        pairs = self._links.fixed_sample(self.budget.links, negatives, seed_text)
        return PairSample(
            local_src=pairs.src,
            local_dst=pairs.dst,
            src=self.book.world.all_gather(pairs.src),
            dst=self.book.world.all_gather(pairs.dst),
            is_link=self._all_gather_mask(pairs.label),
        )

    def _with_negatives(self, sample: PairSample, non_links: csr_array) -> PairSample:
        """The sample's links, and the same share of these non-links [N, N]."""
        listed = non_links.tocoo() if self.job.dataset.metadata.directed else triu(non_links, format="coo")
        ends = torch.from_numpy(np.stack(listed.coords)).to(sample.src)
        wanted = math.ceil(listed.nnz * min(self.budget.links / self.link_count, 1))
        ends = ends[:, keyed.subset(keyed.key("non-links"), listed.nnz, wanted).to(ends.device)]
        ends = torch.cat([torch.stack([sample.src, sample.dst])[:, sample.is_link], ends], dim=1)
        index, _ = self.book.find_local(ends[0])
        src, dst = ends[:, index]
        is_link = self._all_gather_mask(index < sample.is_link.sum())
        return PairSample(src, dst, self.book.world.all_gather(src), self.book.world.all_gather(dst), is_link)

    def _all_gather_mask(self, mask: Tensor) -> Tensor:
        return self.book.world.all_gather(mask.byte()).bool()
