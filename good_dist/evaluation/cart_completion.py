"""Measures how well a scorer completes real held-out baskets, of which it is shown a few products."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from good_dist.distributed.partition_book import PartitionBook
from good_dist.evaluation.measurements import Mean
from good_dist.evaluation.metrics import LIST_LENGTH
from good_dist.evaluation.ranking import expected_gains, normalised_dcg
from good_dist.retrieval.carts import MAX_SHOWN, Carts, score_carts
from good_dist.retrieval.interface import Scorer, query_batches
from good_dist.retrieval.type_constraints import TypeConstraints
from good_dist.sampling import keyed
from good_sharding.snapshots import Dataset, Snapshot

ID_OFFSETS = 2**22  # a context's carts are numbered from a random one of these, so contexts seldom overlap


@dataclass(frozen=True)
class CartSample:
    """C held-out baskets, each split into the products that are shown and those that must be found."""

    ids: Tensor  # [C], by which the bootstrap resamples the carts
    shown: csr_array  # 0/1 [C, N]
    hidden: csr_array  # 0/1 [C, N]

    @classmethod
    def draw(cls, dataset: Dataset, labels: Snapshot, max_carts: int) -> Self:
        """A fixed sample of the baskets of two or more products. In turn, they show 1 to `MAX_SHOWN`."""
        incidence = dataset.baskets([labels]).incidence
        shared = np.flatnonzero(np.diff(incidence.indptr) > 1)
        chosen = keyed.subset(keyed.key("carts"), len(shared), max_carts).numpy()
        baskets = incidence[shared[chosen]]

        random = np.random.default_rng(keyed.key("shown"))
        shown = baskets.copy()
        for index, is_shown in enumerate(np.split(shown.data, shown.indptr[1:-1])):
            shown_count = min(index % MAX_SHOWN + 1, len(is_shown) - 1)
            is_shown[:] = random.permutation(len(is_shown)) < shown_count
        shown.eliminate_zeros()
        ids = torch.arange(len(chosen)) + keyed.key("carts", labels.context) % ID_OFFSETS
        return cls(ids, shown, baskets - shown)


def cart_ndcg(
    sample: CartSample, scorer: Scorer, book: PartitionBook, constraints: TypeConstraints, is_known: Tensor
) -> Mean:
    """The NDCG of each cart's hidden products, among the mask `is_known` [N]. Every rank calls it."""
    known_ids = is_known.nonzero()[:, 0]
    cart_indices = torch.arange(len(sample.ids))
    terms = []
    for batch in query_batches(cart_indices, len(is_known) * scorer.cart_channels):
        scores = _score_shown(sample.shown[batch.numpy()], scorer, book, constraints)
        scores = scores.index_select(1, known_ids)
        hidden = sample.hidden[batch.numpy()].astype(bool)[:, known_ids.cpu().numpy()]
        is_hidden = torch.from_numpy(hidden.toarray()).to(scores.device)
        top_scores, partners = scores.topk(min(LIST_LENGTH, len(known_ids)), dim=1)
        hits = expected_gains(scores, is_hidden, top_scores, partners)
        terms.append(normalised_dcg(hits, is_hidden.count_nonzero(1)))
    return Mean.of(torch.cat(terms), sample.ids)


def _score_shown(
    shown: csr_array, scorer: Scorer, book: PartitionBook, constraints: TypeConstraints
) -> Tensor:
    """The scores [C, N] of the carts `shown` [C, N]. Each rank adds the terms of its local products."""
    world = book.world
    lines = shown.tocoo()
    carts = Carts(
        cart_index=torch.from_numpy(lines.row).to(world.device, torch.int64),
        node_ids=torch.from_numpy(lines.col).to(world.device, torch.int64),
        cart_count=shown.shape[0],
    )

    def all_reduce(sums: Tensor) -> Tensor:
        if world.size > 1:
            world.all_reduce_in_place(sums)
        return sums

    local_lines, _ = book.find_local(carts.node_ids)
    return score_carts(scorer, carts, constraints, local_lines, all_reduce)
