"""The Python API of a trained model: scores and recommendations for next season, under the user's ids."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from good_dist.io.columns import ColumnSpec
from good_dist.io.frames import as_text, is_frame, read_frame
from good_dist.runs.folder import RunFolder
from good_dist.serving import answers
from good_dist.serving.contexts import find_target
from good_dist.serving.requests import (
    Contexts,
    Items,
    ListOptions,
    Order,
    UnknownProductWarning,
    contexts_of_table,
)
from good_dist.serving.rule_files import RuleSource, read_rules, read_stock
from good_dist.serving.rules import Rules
from good_dist.serving.target_models import TargetModels
from good_sharding.errors import UserError, listing
from good_sharding.periods import Period
from good_sharding.products import Products

__all__ = ["Forecast", "UnknownProductWarning"]

Frame = Any  # a table of pandas, Polars or Arrow
PAIR_COLUMNS = ColumnSpec(["src", "dst"], ["context"])
ITEM_COLUMNS = ColumnSpec(["item"], ["context"])
BASKET_COLUMNS = ColumnSpec(["basket", "item"], ["context"])


@dataclass(frozen=True, repr=False)
class Forecast:
    """A trained model's forecast of which products each target will buy together next season.

    If it `has_rates`, a pair's score is the probability that it is bought together at least once. If not,
    scores also lie between 0 and 1, but only rank pairs.

    A request's `context` is one target, or a list with one for each pair, item or basket. A table may give
    that list as a `context` column. With neither, all targets answer, one after another. The answer has a
    `context` column unless one target was asked about everything.
    """

    targets: TargetModels  # by context
    model: str  # the `model.name` whose family loads it
    period: Period | None = None  # the season that is forecast, unless the targets have no seasons
    run: Path | None = None  # the folder of the run that it was loaded from, unless that was a bare export

    @cached_property
    def summary(self) -> dict[str, Any] | None:
        """How the run did, as in its summary.json: the `verdict`, and the metrics. An export has none."""
        return json.loads(RunFolder(self.run).summary.read_bytes()) if self.run else None

    @property
    def products(self) -> Products:
        """The products' ids, and their names and other columns of the catalogue."""
        return self.targets.products

    @property
    def contexts(self) -> list[str]:
        """The names of the targets, which are the values that `context` may take."""
        return list(self.targets)

    @property
    def has_rates(self) -> bool:
        """Whether it forecasts how often pairs are bought together, which `by` and `details` need."""
        return self.targets.has_rates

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
        baskets = "one basket" if volume.baskets < 1.5 else f"{volume.baskets:,.0f} baskets"
        return (
            f"{context} has no recent history, so it is assumed to have {baskets} a "
            "season, judging by other markets. Scores, baskets and affinities depend on that. To give the "
            f"real number, add {setting} to train or export."
        )

    def __repr__(self) -> str:
        period = f", for {self.period}" if self.period else ""
        return f"<Forecast of {len(self.products):,} products in {listing(self.contexts)}{period}>"

    def read_rules(self, rules: RuleSource, stock: Items | Frame | None = None) -> Rules:
        """Read a YAML file or a mapping of rules once, for the `rules` of many requests to this forecast."""
        return read_stock(stock, self.targets) + read_rules(rules, self.targets)

    def score(
        self, src: Items | Frame, dst: Items | None = None, context: Contexts = None, details: bool = False
    ) -> pl.DataFrame:
        """Score pairs of products, or a table `src,dst[,context]`. Return `src,dst,score`, in the same order.

        A pair with an unknown product has no score. `details` adds `baskets,confidence,lift,affinity`.
        """
        if is_frame(src) == (dst is not None):
            raise UserError("Give either src and dst, or one table that has both as columns.")
        if is_frame(src):
            pairs = read_frame(src, PAIR_COLUMNS)
            context = contexts_of_table(pairs, context, self.targets)
            src = pairs["src"]
            dst = pairs["dst"]
        return answers.score_pairs(self.targets, as_text(src), as_text(dst), context, details).collect()

    def recommend(
        self,
        items: Items | Frame | None = None,
        top: int = 10,
        context: Contexts = None,
        stock: Items | Frame | None = None,
        reasons: bool = False,
        by: Order | None = None,
        details: bool = False,
        rules: RuleSource = None,
        fill_unknown: bool = False,
    ) -> pl.DataFrame:
        """List the best partners of each item, or of every product: `src,dst,rank,score,src_name,dst_name`.

        `items` and `stock` are ids, or tables `item[,context]`. Partners come from `stock`, if it is given,
        and follow the shop's `rules`, a YAML file or a mapping. `reasons` adds where each pair was bought
        together before. With `fill_unknown`, an unknown item gets the market's best sellers, with no scores.

        A forecast of rates orders `by` "affinity", the default, or by "baskets". Any other orders by score.
        `details` adds `baskets,confidence,lift,affinity,basis`. `basis` says what a list rests on, and is
        also there whenever some product of the forecast has no history.
        """
        if is_frame(items):
            table = read_frame(items, ITEM_COLUMNS)
            context = contexts_of_table(table, context, self.targets)
            items = table["item"]
        items = self.products.source_keys() if items is None else as_text(items)
        options = ListOptions(top, self.read_rules(rules, stock), by, details, reasons, fill_unknown)
        return answers.list_partners(self.targets, items, context, options).collect()

    def complete(
        self,
        baskets: Items | Mapping[str, Items] | Frame,
        top: int = 10,
        context: Contexts = None,
        stock: Items | Frame | None = None,
        reasons: bool = False,
        rules: RuleSource = None,
        fill_unknown: bool = False,
    ) -> pl.DataFrame:
        """List what to add to each basket: `basket,dst,rank,score,dst_name`.

        `baskets` is the ids in one basket, several baskets by name, or a table `basket,item[,context]`.
        In a basket log's forecast of rates, a score is the chance to be the next product added, whatever the
        stock. Other models pool the scores of its pairs. The options and `basis` are as in `recommend`.
        """
        if is_frame(baskets):
            lines = read_frame(baskets, BASKET_COLUMNS)
            table, context = answers.group_baskets(lines, contexts_of_table(lines, context, self.targets))
        else:
            named = baskets if isinstance(baskets, Mapping) else {"1": baskets}
            contents = pl.Series([as_text(items) for items in named.values()], dtype=pl.List(pl.String))
            table = pl.DataFrame({"basket": as_text(list(named)), "items": contents})
        options = ListOptions(top, self.read_rules(rules, stock), reasons=reasons, fill_unknown=fill_unknown)
        return answers.complete_carts(self.targets, table, context, options).collect()

    def _find_target(self, context: str | None) -> str:
        return find_target(None if context is None else str(context), self.targets)
