"""Reads a shop's rules, from a YAML file or a mapping, and resolves them against a forecast's products."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import torch
from pydantic import ConfigDict, PositiveInt, TypeAdapter, ValidationError
from torch import Tensor

from good_dist.config.yaml_text import MAX_CHARACTERS, parse_yaml
from good_dist.io.columns import ColumnSpec
from good_dist.io.frames import as_text, is_frame, read_frame
from good_dist.io.tables import read_table
from good_dist.io.values import parse_numbers
from good_dist.serving.requests import find_node_ids
from good_dist.serving.rules import AtMost, Exclude, NeverSame, Pin, Rule, Rules, Stock, Weigh
from good_dist.serving.target_models import TargetModels
from good_sharding.errors import UserError, listing, suggestion
from good_sharding.spelling import spelled_as

RuleSource = str | os.PathLike[str] | Mapping[str, Any] | Rules | None
STOCK_COLUMNS = ColumnSpec(["item"], ["context"])
Names = str | list[str]  # one, or several


def read_rules(source: RuleSource, targets: TargetModels) -> Rules:
    """Return the rules of a YAML file or a mapping. Rules that were read before are returned as they are."""
    if source is None or isinstance(source, Rules):
        return source or Rules()
    if isinstance(source, Mapping):
        return _Reader(targets, Path(), files=[]).read(source, "rules")
    file = Path(source)
    with file.open("rb") as stream:
        values = parse_yaml(stream.read(MAX_CHARACTERS + 1), str(file)) or {}
    if not isinstance(values, dict):
        raise UserError(f"{file} must hold rules such as `never_same: category`.")
    return _Reader(targets, file.parent, files=[file]).read(values, str(file))


def read_stock(stock: Any, targets: TargetModels) -> Rules:
    """Return the rule for a stock: product ids, or a table `item[,context]`. None is no rule."""
    return Rules() if stock is None else Rules([_stock_rule(stock, targets)])


def _stock_rule(stock: Any, targets: TargetModels) -> Stock:
    table = read_frame(stock, STOCK_COLUMNS) if is_frame(stock) else as_text(stock).to_frame("item")
    contexts = table["context"] if "context" in table else table["item"].clear(len(table))
    rows = pl.DataFrame(
        {
            "context": spelled_as(contexts, targets.names),
            "node_id": find_node_ids(table["item"], targets.products, stacklevel=6),
        }
    )
    groups = rows.drop_nulls("node_id").group_by("context").agg("node_id")
    by_market = {
        context: torch.tensor(node_ids.to_numpy(), device=targets.device)
        for context, node_ids in zip(groups["context"], groups["node_id"], strict=True)
    }
    everywhere = torch.zeros(len(targets.products), dtype=torch.bool, device=targets.device)
    if None in by_market:
        everywhere[by_market.pop(None)] = True
    return Stock(everywhere, by_market)


@dataclass(frozen=True)
class _Reader:
    """Turns the value of each key into rules over node ids. Paths are relative to `folder`."""

    targets: TargetModels
    folder: Path
    files: list[Path]  # that have been read

    def read(self, values: Mapping[str, Any], source_name: str) -> Rules:
        for key in values:
            if key not in RULES:
                raise UserError(
                    f'{source_name} has the unknown rule "{key}".{suggestion(str(key), RULES)} '
                    f"The rules are {listing(RULES)}."
                )
        rules: list[Rule] = []
        for key, kind in RULES.items():
            if values.get(key) is None:
                continue
            adapter = TypeAdapter(kind.value_type, config=ConfigDict(coerce_numbers_to_str=True))
            try:
                rules += kind.build(self, adapter.validate_python(values[key]))
            except ValidationError:
                raise UserError(
                    f"{source_name}: {key} cannot be {values[key]}. Write it like `{key}: {kind.example}`."
                ) from None
            except UserError as error:
                raise UserError(f"{source_name}: {key}: {error}") from None
        return Rules(rules, self.files)

    def stock(self, stock: Any) -> Sequence[Rule]:
        if isinstance(stock, str | os.PathLike):
            is_url = "://" in str(stock)
            if not is_url:
                self.files.append(self.folder / stock)
            stock = read_table(str(stock) if is_url else self.files[-1], STOCK_COLUMNS)
        return [_stock_rule(stock, self.targets)]

    def exclude(self, products: Names | dict[str, Names]) -> Sequence[Rule]:
        is_excluded = torch.zeros(len(self.targets.products), dtype=torch.bool, device=self.targets.device)
        for name, values in (products if isinstance(products, dict) else {"item": products}).items():
            is_excluded[self._node_ids(values) if name == "item" else self._holding(name, values)] = True
        return [Exclude(is_excluded)]

    def never_same(self, names: Names) -> Sequence[Rule]:
        return [NeverSame(self._groups(name)) for name in as_text(names)]

    def at_most(self, limits: dict[str, int]) -> Sequence[Rule]:
        return [AtMost(self._groups(name), limit) for name, limit in limits.items()]

    def weigh_by(self, name: str) -> Sequence[Rule]:
        weights = parse_numbers(self._column(name), "The catalogue")
        return [Weigh(self._to_tensor(weights.fill_null(weights.median())).float())]

    def pin(self, products: Names | dict[str, Names]) -> Sequence[Rule]:
        if not isinstance(products, dict):
            return [Pin(self._node_ids(products), {})]
        subjects = find_node_ids(as_text(products), self.targets.products)
        by_product = {
            subject: self._node_ids(partners)
            for subject, partners in zip(subjects, products.values(), strict=True)
            if subject is not None
        }
        return [Pin(self._node_ids([]), by_product)]

    def _node_ids(self, items: Names) -> Tensor:
        """Rules outlive catalogues, so a product that is unknown by now only gets a warning."""
        node_ids = find_node_ids(as_text(items), self.targets.products, may_all_be_unknown=True)
        return self._to_tensor(node_ids.drop_nulls().unique(maintain_order=True))

    def _holding(self, name: str, values: Names) -> Tensor:
        """The node ids of the products that have one of these values in a column."""
        column = self._column(name)
        wanted = spelled_as(as_text(values), column)
        for value in wanted.filter(~wanted.is_in(column.implode())):
            hint = suggestion(value, column.drop_nulls().unique())
            raise UserError(f'No product has the {name} "{value}".{hint} Correct it, or leave it out.')
        return self._to_tensor(column.is_in(wanted.implode()).arg_true().cast(pl.Int64))

    def _groups(self, name: str) -> Tensor:
        return self._to_tensor(self._column(name).rank("dense").cast(pl.Int64).fill_null(0) - 1)

    def _column(self, name: str) -> pl.Series:
        table = self.targets.products.table
        filled = [column.name for column in table if column.count()]
        for column in (name, *filled):
            if column in filled and column.casefold() == name.casefold():
                return table[column]
        raise UserError(
            f'The products have no column "{name}". Theirs are {listing(filled)}.{suggestion(name, filled)} '
            "To add it, train or export with a data.catalog that has it."
        )

    def _to_tensor(self, values: pl.Series) -> Tensor:
        return torch.tensor(values.to_numpy(), device=self.targets.device)


class _Kind(NamedTuple):
    value_type: Any
    example: str
    build: Callable[[_Reader, Any], Sequence[Rule]]


# In the order in which they apply.
RULES = {
    "stock": _Kind(Any, "stock.csv", _Reader.stock),
    "exclude": _Kind(Names | dict[str, Names], "[85123A, 71053]", _Reader.exclude),
    "never_same": _Kind(Names, "category", _Reader.never_same),
    "weigh_by": _Kind(str, "margin", _Reader.weigh_by),
    "pin": _Kind(Names | dict[str, Names], "[85123A, 71053]", _Reader.pin),
    "at_most": _Kind(dict[str, PositiveInt], "{category: 2}", _Reader.at_most),
}
