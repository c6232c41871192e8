"""The questions that one target's held-out links ask of any scorer."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from good_dist.config.schema import Negatives
from good_dist.evaluate.inference import candidates
from good_dist.metrics.pooled import pooled_metrics, roc_curve
from good_dist.metrics.ranking import FILTERED_NAMES, filtered_sums, ranking_names, ranking_sums
from good_dist.model.scorers import Scorer, query_batches
from good_dist.parallel import keyed
from good_dist.parallel.worker import Worker
from good_sharding.errors import UserError
from good_sharding.snapshots import WHOLE, Direction, Snapshot

Figures = dict[str, float]


class Exam:
    """Each rank asks about its own nodes. The questions depend on neither the ranks nor `train.seed`."""

    def __init__(self, worker: Worker, labels: Snapshot) -> None:
        self._worker, self._store, self._labels = worker, worker.job.store, labels
        self._settings = worker.job.config.evaluation
        self._timeless = self._store.outline.is_timeless(labels.context)
        self._known = Snapshot(labels.context, WHOLE) if self._timeless else labels
        self._table = worker.links([labels], [self._known])
        self._pairs = self._table.fixed_sample(self._settings.max_links, Negatives(), f"exam {labels.season}")
        self._is_link = worker.world.gather(self._pairs.label.byte()).bool()
        if self._is_link.all():
            raise UserError(
                f'"{labels.context}" links every pair that it could, so no forecast can be judged.'
            )
        self._candidates = candidates(worker, worker.job.task.targets.index(labels.context))
        self.links = self._table.links

    def sit(self, scorer: Scorer, threshold: float | None) -> Figures:
        return (
            self.pooled(scorer, threshold)
            | self.ranking(scorer)
            | (self.filtered(scorer) if self._timeless else {})
        )

    def figure(self, name: str, scorer: Scorer) -> float:
        return (self.filtered(scorer) if name in FILTERED_NAMES else self.pooled(scorer, threshold=0))[name]

    def curve(self, scorer: Scorer) -> list[list[float]]:
        return roc_curve(
            self._worker.world.gather(scorer.pairs(self._pairs.src, self._pairs.dst)), self._is_link
        )

    def pooled(self, scorer: Scorer, threshold: float | None) -> Figures:
        """Links against as many non-links. With no `threshold`, scores above the median predict a link."""
        scores = self._worker.world.gather(scorer.pairs(self._pairs.src, self._pairs.dst))
        return pooled_metrics(
            scores, self._is_link, scores.median().item() if threshold is None else threshold
        )

    def ranking(self, scorer: Scorer) -> Figures:
        """Each query's links against the rest of the catalogue, less the links of other parts."""
        sums, top = self._zeros(3), self._settings.top
        for places in self._own_places(self._queries):
            queries = self._queries[places]
            relevant = self._linked(self._labels, queries, "out")
            scores = self._candidates.restrict(scorer.catalogue(queries), queries, with_self=self._directed)
            if self._timeless:
                scores.masked_fill_(self._linked(self._known, queries, "out") & ~relevant, -torch.inf)
            sums += ranking_sums(scores, relevant, top)
        return self._means(ranking_names(top), sums, len(self._queries))

    def filtered(self, scorer: Scorer) -> Figures:
        """Each end of each link against every node that is not known to link with the other end."""
        sums = self._zeros(len(FILTERED_NAMES))
        for incoming, (near, far) in ((False, self._asked_links), (True, self._asked_links[::-1])):
            for places in self._own_places(near):
                queries, answers = near[places], far[places]
                scores = self._candidates.restrict(
                    scorer.catalogue(queries, incoming), queries, incoming, self._directed
                )
                sums += filtered_sums(
                    scores, answers, self._linked(self._known, queries, "in" if incoming else "out")
                )
        return self._means(FILTERED_NAMES, sums, 2 * min(self.links, self._settings.max_queries))

    @property
    def _directed(self) -> bool:
        return self._store.outline.directed

    @cached_property
    def _queries(self) -> Tensor:
        linked = torch.from_numpy(np.flatnonzero(self._store.degrees([self._labels], "out")))
        chosen = keyed.subset(keyed.key("queries"), len(linked), self._settings.max_queries)
        return linked[chosen].to(self._worker.world.device)

    @cached_property
    def _asked_links(self) -> tuple[Tensor, Tensor]:
        pairs = self._table.fixed_sample(self._settings.max_queries, Negatives(), "filtered")
        gather = self._worker.world.gather
        return gather(pairs.src[pairs.label]), gather(pairs.dst[pairs.label])

    def _own_places(self, queries: Tensor) -> tuple[Tensor, ...]:
        """Where this rank's queries are, in as many batches as their scores need."""
        places, _ = self._worker.ownership.rows_of(queries)
        return query_batches(places, self._store.nodes)

    def _linked(self, snapshot: Snapshot, queries: Tensor, direction: Direction) -> Tensor:
        rows = self._store.rows([snapshot], queries.cpu().numpy(), direction)
        return torch.from_numpy(rows.astype(bool).toarray()).to(queries.device)

    def _zeros(self, count: int) -> Tensor:
        return torch.zeros(count, dtype=torch.float64, device=self._worker.world.device)

    def _means(self, names: list[str], sums: Tensor, count: int) -> Figures:
        return dict(zip(names, (self._worker.world.total(sums) / count).tolist(), strict=True))
