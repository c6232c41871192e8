"""Scores queries against the whole catalogue. Each rank takes its local queries, and all get every result."""

from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from good_dist.evaluation.evaluation_set import EvaluationSet
from good_dist.evaluation.gains import CountedLists, ListGains
from good_dist.evaluation.metrics import LIST_LENGTH, Cost
from good_dist.evaluation.ranking import RankedLists, filtered_ranks
from good_dist.retrieval.interface import Scorer

SCORES_PER_BATCH = 2**22  # a batch has about a dozen matrices of this size alive at once, each of 16 MiB


class Rankings(NamedTuple):
    """All that one pass over the catalogue gives."""

    lists: RankedLists | None  # None if the budget allows only the metrics of `Cost.LOW`
    counted_lists: CountedLists | None  # None if the labels have no counts


def rank_partners(evaluation_set: EvaluationSet, scorer: Scorer) -> Rankings:
    """Rank the known products for each of the set's queries, by `scorer`. Every rank calls it."""
    queries = evaluation_set.queries
    candidate_count = len(evaluation_set.season.known_ids)
    top = min(evaluation_set.job.config.evaluation.top, candidate_count)

    # A rank fills the rows of its local queries, and leaves zeros for the all-reduce in the others.
    partners = queries.new_zeros(len(queries), top)
    hits = queries.new_zeros(len(queries), top, dtype=torch.float64)
    link_counts = queries.new_zeros(len(queries))
    first_hit_ranks = queries.new_zeros(len(queries), dtype=torch.float64)
    gains = ListGains.zeros(queries, candidate_count)
    for indices in _local_batches(evaluation_set, queries):
        batch, batch_gains = _rank_batch(evaluation_set, scorer, queries[indices], top)
        if batch is not None:
            partners[indices] = batch.partners
            hits[indices] = batch.hits
            link_counts[indices] = batch.link_counts
            first_hit_ranks[indices] = batch.first_hit_ranks
        if batch_gains is not None:
            for values, batch_values in zip(gains, batch_gains, strict=True):
                values[indices] = batch_values

    all_reduce = evaluation_set.book.world.all_reduce
    counted_lists = None
    if evaluation_set.has_counts:
        counted_lists = CountedLists(queries, ListGains(*map(all_reduce, gains)))
    if evaluation_set.budget.cost is Cost.LOW:
        return Rankings(None, counted_lists)
    lists = RankedLists(
        queries=queries,
        partners=all_reduce(partners),
        hits=all_reduce(hits),
        link_counts=all_reduce(link_counts),
        first_hit_ranks=all_reduce(first_hit_ranks),
        candidate_count=candidate_count,
    )
    return Rankings(lists, counted_lists)


def rank_answers(
    evaluation_set: EvaluationSet, scorer: Scorer, queries: Tensor, answers: Tensor, incoming: bool
) -> Tensor:
    """The rank [L] of each answer among the known products that its query has no link with.

    The links run from the queries to the answers or, if `incoming`, the other way. Every rank calls it.
    """
    is_directed = evaluation_set.job.dataset.metadata.directed
    ranks = queries.new_zeros(len(queries), dtype=torch.float64)
    for indices in _local_batches(evaluation_set, queries):
        batch = queries[indices]
        scores = scorer.score_all(batch, incoming)
        scores = evaluation_set.type_constraints.restrict(scores, batch, incoming, with_self=is_directed)
        is_linked = evaluation_set.is_linked(evaluation_set.all_links, batch, "in" if incoming else "out")
        ranks[indices] = filtered_ranks(scores, answers[indices], is_linked | ~evaluation_set.is_known)
    return evaluation_set.book.world.all_reduce(ranks)


def _rank_batch(
    evaluation_set: EvaluationSet, scorer: Scorer, queries: Tensor, top: int
) -> tuple[RankedLists | None, ListGains | None]:
    is_linked = cache(partial(evaluation_set.is_linked, evaluation_set.labels, queries, "out"))
    is_in_other_split = None
    if evaluation_set.is_static:
        is_in_other_split = evaluation_set.is_linked(evaluation_set.all_links, queries, "out") & ~is_linked()

    restrict = partial(_mask_non_candidates, evaluation_set, queries, is_in_other_split)
    scores = scorer.score_top_k(queries, restrict, max(top, LIST_LENGTH))
    known = evaluation_set.known
    known_scores = known(scores)
    lists = None
    if evaluation_set.budget.cost is not Cost.LOW:
        lists = RankedLists.from_scores(queries, known_scores, known(is_linked()), top)
    if not evaluation_set.has_counts:
        return lists, None

    affinities = known(scorer.demand.affinities(scores, queries)) if scorer.demand else known_scores
    held_out = evaluation_set.gains(queries, is_forbidden=known_scores.isneginf())
    return lists, ListGains.from_scores(known_scores, affinities, held_out)


def _mask_non_candidates(
    evaluation_set: EvaluationSet, queries: Tensor, is_in_other_split: Tensor | None, scores: Tensor
) -> Tensor:
    """Set the scores [Q, N] of nodes that may not be listed to -inf, in place, so they displace no other."""
    is_directed = evaluation_set.job.dataset.metadata.directed
    scores = evaluation_set.type_constraints.restrict(scores, queries, with_self=is_directed)
    scores.index_fill_(1, evaluation_set.season.unknown_ids, -torch.inf)
    if is_in_other_split is not None:
        scores.masked_fill_(is_in_other_split, -torch.inf)
    return scores


def _local_batches(evaluation_set: EvaluationSet, queries: Tensor) -> list[Tensor]:
    """The indices of this rank's queries, in batches whose scores against all nodes fit in memory."""
    indices, _ = evaluation_set.book.find_local(queries)
    size = max(SCORES_PER_BATCH // evaluation_set.job.dataset.nodes, 1)
    return [batch for batch in indices.split(size) if len(batch)]
