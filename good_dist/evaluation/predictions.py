"""Runs a scorer over an evaluation set. Each rank scores for its local nodes, and all get every result."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch.nn import functional as F

from good_dist.evaluation.calibration import ForecastPairs
from good_dist.evaluation.cart_completion import cart_ndcg
from good_dist.evaluation.catalogue_passes import Rankings, rank_answers, rank_partners
from good_dist.evaluation.evaluation_set import EvaluationSet, PairSample
from good_dist.evaluation.gains import CountedLists
from good_dist.evaluation.measurements import Mean, Measurement
from good_dist.evaluation.metrics import LIST_LENGTH, Metric
from good_dist.evaluation.pooled import ScoredPairs
from good_dist.evaluation.ranking import FilteredRanks, PartnerShare, RankedLists
from good_dist.retrieval.exportable import ExportableScorer
from good_dist.retrieval.interface import Scorer

RARE_SHARE = 0.25  # of the queries: the long tail, which still has enough of them for a steady mean


@dataclass(frozen=True)
class Predictions:
    """All that a metric may read of one scorer in one context.

    Each property is computed when a metric first reads it, so a validation pays only for its one metric, and
    metrics share their passes. Computing takes collectives: every rank must measure the same metrics.
    """

    evaluation_set: EvaluationSet
    scorer: Scorer
    threshold: float | None  # the score above which it predicts a link, if it has one

    def measure(self, metric: Metric) -> Measurement | None:
        """Compute a metric. The result is None if it does not apply here, is too dear, or is undefined."""
        if metric.cost > self.evaluation_set.budget.cost:
            return None
        if metric.applies_to and not metric.applies_to(self.evaluation_set):
            return None
        return metric.measure(self)

    @property
    def link_threshold(self) -> float | None:
        """The score above which a link is predicted. For log rates, it is that of the mean rate."""
        return self.scorer.demand.mean_log_rate if self.scorer.demand else self.threshold

    @cached_property
    def pairs(self) -> ScoredPairs:
        """The held-out links and as many uniform negatives."""
        return self._score(self.evaluation_set.pairs)

    @cached_property
    def matched_pairs(self) -> ScoredPairs:
        """The held-out links and as many negatives that are as popular."""
        return self._score(self.evaluation_set.matched_pairs)

    @cached_property
    def new_pairs(self) -> ScoredPairs:
        """Those of `pairs` that no context had linked before."""
        return self.pairs.subset(self.evaluation_set.is_new_pair)

    @property
    def lists(self) -> RankedLists:
        """The `evaluation.top` partners of each query, by score."""
        assert self._rankings.lists is not None
        return self._rankings.lists

    @property
    def counted_lists(self) -> CountedLists:
        """The first partners of each query, by score and by affinity. The labels must have counts."""
        assert self._rankings.counted_lists is not None
        return self._rankings.counted_lists

    @cached_property
    def rare_lists(self) -> RankedLists:
        """The lists of the `RARE_SHARE` of the queries that had sold least."""
        sales = self.evaluation_set.earlier_sales[self.lists.queries]
        count = max(int(RARE_SHARE * len(sales)), 1)
        return self.lists.subset(sales.argsort(stable=True)[:count])

    @cached_property
    def commonest_partner(self) -> PartnerShare:
        """The commonest partner in the lists that users get by default: by affinity, or else by score."""
        if self.evaluation_set.has_counts:
            partners = self.counted_lists.gains.partners
        else:
            partners = self.lists.partners[:, :LIST_LENGTH]
        return PartnerShare.of(partners, self.evaluation_set.season.known_ids)

    @cached_property
    def forecast_pairs(self) -> ForecastPairs | None:
        """The probabilities of a sample of all pairs, or None unless the scorer forecasts rates."""
        if self.scorer.demand is None or not isinstance(self.scorer, ExportableScorer):
            return None
        link_scores = self.pairs.scores[self.pairs.is_link]
        negatives = self.evaluation_set.weighted_negatives
        book = self.evaluation_set.book
        indices, _ = book.find_local(negatives.src)
        negative_scores = link_scores.new_zeros(len(negatives.src))
        negative_scores[indices] = self.scorer.score_pairs(negatives.src[indices], negatives.dst[indices])

        scores = torch.cat([link_scores, book.world.all_reduce(negative_scores)])
        link_weight = self.evaluation_set.link_count / len(link_scores)
        return ForecastPairs(
            probabilities=self.scorer.probabilities(scores),
            is_link=torch.arange(len(scores), device=scores.device) < len(link_scores),
            weights=F.pad(negatives.weights, (len(link_scores), 0), value=link_weight),
        )

    def cart_ndcg(self) -> Mean:
        """The NDCG of the completions of a sample of the held-out baskets."""
        held_out = self.evaluation_set
        return cart_ndcg(
            held_out.carts, self.scorer, held_out.book, held_out.type_constraints, held_out.is_known
        )

    @cached_property
    def filtered_ranks(self) -> FilteredRanks:
        """The ranks of both endpoints of a sample of the held-out links."""
        src, dst = self.evaluation_set.ranked_links
        dst_ranks = rank_answers(self.evaluation_set, self.scorer, src, dst, incoming=False)
        src_ranks = rank_answers(self.evaluation_set, self.scorer, dst, src, incoming=True)
        return FilteredRanks(src, dst, src_ranks, dst_ranks)

    @cached_property
    def _rankings(self) -> Rankings:
        return rank_partners(self.evaluation_set, self.scorer)

    def _score(self, sample: PairSample) -> ScoredPairs:
        local_scores = self.scorer.score_pairs(sample.local_src, sample.local_dst)
        scores = self.evaluation_set.book.world.all_gather(local_scores)
        return ScoredPairs(sample.src, sample.dst, sample.is_link, scores)
