"""The Python API of a trained model: scores and recommendations for next season, under the user's ids."""

import shlex
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from good_dist.retrieval.carts import Carts
from good_dist.serving import requests
from good_dist.serving.contexts import find_target
from good_dist.serving.requests import Contexts, Items, Order, UnknownProductWarning, as_strings
from good_dist.serving.result_columns import DETAILS, tabulate, to_series, with_details, with_reasons
from good_dist.serving.target_model import TargetModel
from good_dist.serving.target_models import TargetModels
from good_sharding.errors import UserError, listing
from good_sharding.periods import Period
from good_sharding.products import Products

__all__ = ["Forecast", "UnknownProductWarning"]


@dataclass(frozen=True, repr=False)
class Forecast:
    """A trained model's forecast of which products each target will buy together next season.

    If it `has_rates`, a pair's score is the probability that it is bought together at least once. If not,
    scores also lie between 0 and 1, but only rank pairs.
    """

    products: Products
    targets: TargetModels  # by context
    model: str  # the `model.name` whose family loads it
    period: Period | None = None  # the season that is forecast, unless the targets have no seasons

    @property
    def contexts(self) -> list[str]:
        """The names of the targets, which are the values that `context` may take."""
        return list(self.targets)

    @property
    def has_rates(self) -> bool:
        """Whether it forecasts how often pairs are bought together, which `by` and `details` need."""
        return self.targets.scorers.expected_baskets(0) is not None

    @property
    def expected_baskets(self) -> dict[str, float]:
        """The baskets that each target is expected to have in the season. Without rates it is empty."""
        scorers = self.targets.scorers
        volumes = {context: scorers.expected_baskets(index) for index, context in enumerate(self.targets)}
        return {context: volume.baskets for context, volume in volumes.items() if volume}

    def leans_on(self, context: str | None = None) -> dict[str, float]:
        """The markets that a target listens to most, in that order, with their shares of its attention."""
        return self.targets.scorers.leans_on(self.targets.indices[self._find_target(context)])

    def volume_note(self, context: str | None = None) -> str | None:
        """Say what is assumed of a target's volume, or return None if that is forecast or was given."""
        context = self._find_target(context)
        volume = self.targets.scorers.expected_baskets(self.targets.indices[context])
        if volume is None or not volume.is_assumed:
            return None
        setting = shlex.quote(f"task.baskets.{context}=N")
        return (
            f"{context} has no recent history, so it is assumed to have {volume.baskets:,.0f} baskets a "
            "season, judging by other markets. Scores, baskets and affinities depend on that. To give the "
            f"real number, add {setting} to train or export."
        )

    def __repr__(self) -> str:
        period = f", for {self.period}" if self.period else ""
        return f"<Forecast of {len(self.products):,} products in {listing(self.contexts)}{period}>"

    def score(self, src: Items, dst: Items, context: Contexts = None, details: bool = False) -> pl.DataFrame:
        """Score pairs of products. Return `src,dst,score`, with a row for each pair, in order.

        A pair with an unknown product has no score. `context` is one target, or one for each pair, which adds
        a `context` column. `details` adds `baskets,confidence,lift,affinity`.
        """
        requests.check_rate_options(self.has_rates, None, details)
        src = as_strings(src)
        dst = as_strings(dst)
        if len(src) != len(dst):
            raise UserError(f"There are {len(src):,} products in src and {len(dst):,} in dst.")
        contexts = requests.target_of_rows(context, self.targets, len(src), "pairs")
        node_ids = requests.find_node_ids(pl.concat([src, dst]), self.products)
        src_ids = node_ids.head(len(src))
        dst_ids = node_ids.tail(len(dst))
        request = pl.DataFrame({"src": src, "dst": dst, "context": contexts}).with_columns(
            src_id=src_ids.fill_null(0),
            dst_id=dst_ids.fill_null(0),
            is_known=src_ids.is_not_null() & dst_ids.is_not_null(),
        )

        def answer(target: TargetModel, pairs: pl.DataFrame) -> pl.DataFrame:
            scorer = target.scorer
            scores = scorer.score_pairs(target.to_tensor(pairs["src_id"]), target.to_tensor(pairs["dst_id"]))
            pairs = pairs.with_columns(score=to_series(scorer.probabilities(scores)))
            if details:
                pairs = with_details(pairs.with_columns(model_score=to_series(scores)), target)
            return pairs

        numbers = pl.when("is_known").then(pl.col("score", *(DETAILS if details else ())))
        scores = self._answer_by_target(request, answer)
        return scores.select("src", "dst", numbers, *_last_columns(context, reasons=False))

    def recommend(
        self,
        items: Items | None = None,
        top: int = 10,
        context: Contexts = None,
        stock: Items | None = None,
        reasons: bool = False,
        by: Order | None = None,
        details: bool = False,
    ) -> pl.DataFrame:
        """List the best partners of each item, or of every product: `src,dst,rank,score,src_name,dst_name`.

        Partners come from `stock`, if it is given. `reasons` adds where each pair was bought together before.
        `context` is one target, or one for each item, which adds a `context` column.

        A forecast of rates orders `by` "affinity", the default, or by "baskets". Any other orders by score.
        `details` adds `baskets,confidence,lift,affinity,basis`. `basis` says what a list rests on, and is
        also there whenever some product of the forecast has no history.
        """
        requests.check_rate_options(self.has_rates, by, details)
        by_affinity = self.has_rates and by != "baskets"
        catalogue = self.products.table
        items = catalogue["item"] if items is None else as_strings(items)
        contexts = requests.target_of_rows(context, self.targets, len(items), "items")
        top = requests.list_length(top, self.products)
        sold_out = requests.find_sold_out(stock, self.products)
        node_ids = requests.find_node_ids(items, self.products)
        request = pl.DataFrame({"src": items, "context": contexts, "src_id": node_ids})
        request = request.drop_nulls().unique(maintain_order=True)
        request = request.with_columns(src_name=catalogue["name"].gather(request["src_id"]))

        def answer(target: TargetModel, queries: pl.DataFrame) -> pl.DataFrame:
            query_ids = target.to_tensor(queries["src_id"])
            best = target.top_partners(query_ids, top, target.to_tensor(sold_out), by_affinity)
            lists = tabulate(queries, best, self.products)
            if details:
                lists = with_details(lists, target)
            if reasons:
                lists = with_reasons(lists, lists.with_row_index("row"), target)
            return lists

        lists = self._answer_by_target(request, answer)
        without_list = request.join(lists, on=["src", "context"], how="anti")["src"]
        if stock is None and len(without_list):
            warnings.warn(
                f"No list for {listing(without_list)}: the target links no such type.", stacklevel=2
            )
        optional = [*self._evidence_columns(details), *_last_columns(context, reasons)]
        return lists.select("src", "dst", "rank", "score", "src_name", "dst_name", *optional)

    def complete(
        self,
        baskets: Items | Mapping[str, Items],
        top: int = 10,
        context: Contexts = None,
        stock: Items | None = None,
        reasons: bool = False,
    ) -> pl.DataFrame:
        """List what to add to one basket, or to each of several by name: `basket,dst,rank,score,dst_name`.

        In a basket log's forecast of rates, a score is the chance to be the next product added, whatever the
        stock. Other models pool the scores of its pairs. `stock`, `reasons` and the column `basis` are as in
        `recommend`. `context` is one target, or one for each basket, which adds a `context` column.
        """
        if not isinstance(baskets, Mapping):
            baskets = {"1": baskets}
        items_by_basket = {str(name): as_strings(items) for name, items in baskets.items()}
        contexts = requests.target_of_rows(context, self.targets, len(items_by_basket), "baskets")
        top = requests.list_length(top, self.products)
        sold_out = requests.find_sold_out(stock, self.products)

        names = as_strings(list(items_by_basket))
        sizes = [len(items) for items in items_by_basket.values()]
        all_items = pl.concat([as_strings([]), *items_by_basket.values()])
        node_ids = requests.find_node_ids(all_items, self.products)
        lines = pl.DataFrame(
            {"basket": names.gather(np.arange(len(names)).repeat(sizes)), "src_id": node_ids}
        )
        lines = lines.drop_nulls().unique(maintain_order=True)
        request = pl.DataFrame({"basket": names, "context": contexts})
        request = request.join(lines, on="basket", how="semi", maintain_order="left")

        def answer(target: TargetModel, queries: pl.DataFrame) -> pl.DataFrame:
            numbered = queries.with_row_index("cart").join(lines, on="basket", maintain_order="left")
            cart_index = target.to_tensor(numbered["cart"])
            carts = Carts(cart_index, target.to_tensor(numbered["src_id"]), len(queries))
            best = target.top_additions(carts, top, target.to_tensor(sold_out))
            lists = tabulate(queries, best, self.products)
            if reasons:
                lists = with_reasons(lists, lists.with_row_index("row").join(lines, on="basket"), target)
            return lists

        lists = self._answer_by_target(request, answer)
        optional = [*self._evidence_columns(details=False), *_last_columns(context, reasons)]
        return lists.select("basket", "dst", "rank", "score", "dst_name", *optional)

    def _answer_by_target(
        self, request: pl.DataFrame, answer: Callable[[TargetModel, pl.DataFrame], pl.DataFrame]
    ) -> pl.DataFrame:
        """Have each target `answer` the rows that have its `context`. Answers keep the order of the rows."""
        request = request.with_row_index("order")
        if request.is_empty():
            return answer(self.targets[self.contexts[0]], request)  # for the columns and their types
        groups = request.partition_by("context", as_dict=True)
        answers = [answer(self.targets[context], rows) for (context,), rows in groups.items()]
        return pl.concat(answers).sort("order", maintain_order=True)

    def _evidence_columns(self, details: bool) -> list[str]:
        """They do not depend on the products asked about, so all of an export's files have the same."""
        if details:
            return [*DETAILS, "basis"]
        return ["basis"] if self.targets.has_cold_start else []

    def _find_target(self, context: str | None) -> str:
        return find_target(None if context is None else str(context), self.targets)


def _last_columns(context: Contexts, reasons: bool) -> list[str]:
    columns = []
    if reasons:
        columns.append("reasons")
    if requests.is_per_row(context):
        columns.append("context")
    return columns
