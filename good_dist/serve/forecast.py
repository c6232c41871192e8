"""A trained model's view of next season, under the user's own product ids."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import polars as pl
import torch
from torch import Tensor

from good_dist.model.candidates import Candidates
from good_dist.model.pairs.scorer import PairScorer
from good_dist.model.scorers import Scorer, query_batches
from good_dist.serve.reasons import reasons
from good_sharding.errors import UserError, listing, suggestion
from good_sharding.products import Products

Items = str | int | Iterable[str | int] | pl.Series


class UnknownProductWarning(UserWarning):
    """Some of the products asked about were not in the training data."""


class TargetModel(NamedTuple):
    scorer: Scorer
    candidates: Candidates


@dataclass(frozen=True, repr=False)
class Forecast:
    """Scores lie between 0 and 1. They rank pairs, and are not rates of purchase."""

    products: Products
    targets: Mapping[str, TargetModel]  # by context
    sources: pl.DataFrame | None = None  # of good-pairs: where each group of bags is from

    @property
    def contexts(self) -> list[str]:
        return list(self.targets)

    def __repr__(self) -> str:
        return f"<Forecast of {len(self.products):,} products in {listing(self.contexts)}>"

    def score(self, src: Items, dst: Items, context: str | None = None) -> pl.DataFrame:
        """`src,dst,score`, a row for each pair, in order. A pair with an unknown product has no score."""
        scorer, src, dst = self._target(context).scorer, _keys(src), _keys(dst)
        if len(src) != len(dst):
            raise UserError(f"There are {len(src):,} products in src and {len(dst):,} in dst.")
        ends = self._node_ids(pl.concat([src, dst]))
        u, v = ends.head(len(src)), ends.tail(len(dst))
        logits = scorer.pairs(*(_tensor(end.fill_null(0), scorer) for end in (u, v)))
        return pl.DataFrame(
            {"src": src, "dst": dst, "score": _probability(logits).set(u.is_null() | v.is_null(), None)}
        )

    def recommend(
        self,
        items: Items | None = None,
        top: int = 10,
        context: str | None = None,
        stock: Items | None = None,
        reasons: bool = False,
    ) -> pl.DataFrame:
        """`src,dst,rank,score,src_name,dst_name`: the best partners of each item, or of every product.

        Partners come from `stock`, if it is given. `reasons` adds where each pair was bought together before.
        """
        (scorer, candidates), table = self._target(context), self.products.table
        top, sold_out = self._length(top), self._sold_out(stock, scorer)
        keys = table["item"] if items is None else _keys(items).unique(maintain_order=True)
        asked = pl.DataFrame({"src": keys, "node_id": self._node_ids(keys)}).drop_nulls()
        asked = asked.with_columns(src_name=table["name"].gather(asked["node_id"]))

        def restrict(queries: Tensor, scores: Tensor) -> Tensor:
            return candidates.restrict(scores, queries).index_fill_(1, sold_out, -torch.inf)

        queries = _tensor(asked["node_id"], scorer)
        best = [
            scorer.leaders(some, partial(restrict, some), top).topk(top)
            for some in query_batches(queries, len(table))
        ]
        lists = self._lists(asked, best, top)
        if stock is None and len(alone := asked.join(lists, on="src", how="anti")["src"]):
            warnings.warn(f"No list for {listing(alone)}: the target links no such type.", stacklevel=2)
        if reasons:
            lists = lists.with_columns(reasons=self._reasons(scorer, lists.with_row_index("row")))
        return lists.select("src", "dst", "rank", "score", "src_name", "dst_name", *["reasons"] * reasons)

    def complete(
        self,
        baskets: Items | Mapping[str, Items],
        top: int = 10,
        context: str | None = None,
        stock: Items | None = None,
        reasons: bool = False,
    ) -> pl.DataFrame:
        """`basket,dst,rank,score,dst_name`: what to add to one basket, or to each of several by name.

        A product's logit is the mean of those of its pairs with the basket's products.
        """
        target = self._target(context)
        top, sold_out = self._length(top), self._sold_out(stock, target.scorer)
        named = {
            str(name): _keys(items)
            for name, items in (baskets if isinstance(baskets, Mapping) else {"1": baskets}).items()
        }
        names = pl.Series([name for name, keys in named.items() for _ in keys], dtype=pl.String)
        node_ids = self._node_ids(pl.concat([_keys([]), *named.values()]))
        lines = pl.DataFrame({"basket": names, "node_id": node_ids}).drop_nulls().unique(maintain_order=True)

        held = lines.group_by("basket", maintain_order=True).agg("node_id")
        means = (_mean_logits(target, _tensor(each, target.scorer)) for each in held["node_id"])
        lists = self._lists(
            held.select("basket"),
            [each.index_fill_(0, sold_out, -torch.inf).topk(top) for each in means],
            top,
        )
        if reasons:
            pairs = lists.with_row_index("row").join(lines, on="basket")
            lists = lists.with_columns(reasons=self._reasons(target.scorer, pairs, len(lists)))
        return lists.select("basket", "dst", "rank", "score", "dst_name", *["reasons"] * reasons)

    def _lists(self, asked: pl.DataFrame, best: Sequence[tuple[Tensor, Tensor]], top: int) -> pl.DataFrame:
        """`top` rows for each of `asked`, less the places that no product may take."""
        empty = torch.zeros(0), torch.zeros(0, dtype=torch.long)
        logits, node_ids = (
            torch.cat([each.flatten().cpu() for each in part]) for part in zip(empty, *best, strict=True)
        )
        place, partners = pl.int_range(len(logits), eager=True), self.products.table[node_ids.numpy()]
        return (
            asked[place // top]
            .with_columns(
                dst=partners["item"],
                dst_name=partners["name"],
                dst_id=node_ids.numpy(),
                rank=place % top + 1,
                score=_probability(logits),
            )
            .filter(logits.isfinite().numpy())
        )

    def _reasons(self, scorer: Scorer, pairs: pl.DataFrame, rows: int | None = None) -> pl.Series:
        if not isinstance(scorer, PairScorer) or self.sources is None:
            raise UserError("Only good-pairs can give reasons: the other models keep no evidence on pairs.")
        src, dst, row = (_tensor(pairs[name].cast(pl.Int64), scorer) for name in ("node_id", "dst_id", "row"))
        return reasons(scorer, self.sources, src, dst, row, len(pairs) if rows is None else rows)

    def _length(self, top: int) -> int:
        if top < 1:
            raise UserError(f"top must be at least 1, not {top}.")
        return min(top, len(self.products) - 1)

    def _sold_out(self, stock: Items | None, scorer: Scorer) -> Tensor:
        """Node ids."""
        if stock is None:
            return torch.zeros(0, dtype=torch.long, device=scorer.device)
        in_stock = _tensor(self._node_ids(_keys(stock)).drop_nulls(), scorer)
        is_out = torch.ones(len(self.products), device=scorer.device).index_fill_(0, in_stock, 0)
        return is_out.nonzero()[:, 0]

    def _target(self, context: str | None) -> TargetModel:
        if context is None and len(self.targets) > 1:
            raise UserError(
                f"This model predicts {listing(self.contexts)}. Choose one with --context or context=."
            )
        if context is not None and context not in self.targets:
            hint = suggestion(context, self.contexts)
            raise UserError(
                f'This model does not predict "{context}".{hint} It predicts {listing(self.contexts)}.'
            )
        return self.targets[context or self.contexts[0]]

    def _node_ids(self, keys: pl.Series) -> pl.Series:
        """Null for an unknown product, which is named but does not fail the rest."""
        node_ids = self.products.node_ids(keys)
        unknown = keys.filter(node_ids.is_null()).fill_null("(blank)").unique(maintain_order=True)
        if len(keys) and node_ids.null_count() == len(keys):
            example = self.products.table["item"][0]
            raise UserError(f'The model does not know {listing(unknown)}. Its ids look like "{example}".')
        if len(unknown):
            warnings.warn(
                f"Unknown products get no result: {listing(unknown)}.", UnknownProductWarning, stacklevel=3
            )
        return node_ids


def _mean_logits(target: TargetModel, held: Tensor) -> Tensor:
    """[N], over those of a basket's products that may link with each node. Its own are -inf."""
    sums, voters = torch.zeros(2, len(target.candidates.types), device=held.device)
    for some in query_batches(held, len(sums)):
        logits = target.candidates.restrict(target.scorer.catalogue(some), some)
        sums, voters = sums + logits.nan_to_num(neginf=0).sum(0), voters + logits.isfinite().sum(0)
    return torch.where(voters > 0, sums / voters, -torch.inf).index_fill_(0, held, -torch.inf)


def _keys(items: Items) -> pl.Series:
    if isinstance(items, pl.Series):
        return items.cast(pl.String)
    several = items if isinstance(items, Iterable) and not isinstance(items, str) else [items]
    return pl.Series([None if item is None else str(item) for item in several], dtype=pl.String)


def _tensor(node_ids: pl.Series, scorer: Scorer) -> Tensor:
    return torch.tensor(node_ids.to_numpy(), device=scorer.device)


def _probability(logits: Tensor) -> pl.Series:
    return pl.Series(logits.double().sigmoid().cpu().numpy())  # fp32 would tie all confident scores at 1
