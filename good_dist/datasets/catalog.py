"""Decides which ids are products: exclusions, letter case, variants, names and categories."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from good_dist.config.schema import DataConfig
from good_dist.datasets.cleaning import CleaningReport, count
from good_dist.datasets.ids import blank_missing_words, refuse_rounded_ids
from good_dist.io.columns import FILE, LINE, ColumnSpec, plain_name
from good_dist.io.tables import read_table
from good_dist.io.values import by_value
from good_sharding.errors import UserError, listing
from good_sharding.products import Products
from good_sharding.spelling import join_spellings, spelled_as

MAX_TYPES = 100  # a column with more values holds categories of products, and not types of node
FURTHER = "further"
_COLUMNS = dict.fromkeys(["item", "name", "type", "parent", "category"], pl.String)


@dataclass(frozen=True)
class _Spelling:
    """Maps the ways in which one id is written to the way in which it is stored."""

    written: pl.Series  # ids such as 123.0
    stored: pl.Series  # the id that each stands for
    fold_case: bool

    @classmethod
    def of(cls, sold: pl.Series, listed: pl.Series, fold_case: bool) -> Self:
        """The spelling of a source's ids and a catalogue's. Two that either tells apart stay two."""
        ids = pl.concat([sold.unique(), listed.unique()])
        tables = pl.int_range(len(ids), eager=True) < sold.n_unique()
        joined = join_spellings(ids, tables)
        respelled = pl.DataFrame({"written": ids, "stored": joined}).filter(ids != joined).unique()
        return cls(respelled["written"], respelled["stored"], fold_case)

    def canonical(self, column: str) -> pl.Expr:
        """The ids of this column in their stored spelling."""
        ids = pl.col(column).replace(self.written, self.stored)
        return ids.str.to_uppercase() if self.fold_case else ids


def read_catalog(data: DataConfig) -> pl.DataFrame | None:
    """`item[,name][,type][,parent][,category]` from `data.catalog`, under the log's names or our own.

    Any further columns are the fields of `FURTHER`, where their names cannot clash with ours.
    """
    if data.catalog is None:
        return None
    names = {role: [getattr(data.columns, role), role] for role in _COLUMNS}
    renamed = [role for role in ("type", "parent", "category") if getattr(data.columns, role) != role]
    required = ["item", *renamed]
    optional = [role for role in _COLUMNS if role not in required]
    spec = ColumnSpec(
        required,
        optional,
        names,
        data=data,
        keeps_places=True,
        keeps_other_columns=True,
        way_out=lambda role, header: f"Set data.columns.{role}, or call it {role}.",
    )
    try:
        catalog = read_table(data.catalog, spec)
    except UserError as error:
        if "category" in required:
            raise
        # Training needs no categories, so a column that merely has that name must not stop it.
        optional.remove("category")
        catalog = read_table(data.catalog, replace(spec, optional=optional)).drop("category", strict=False)
        warnings.warn(f"The catalogue's categories are not read. {error}", stacklevel=1)
    catalog = _check_ids(catalog)
    if further := [column for column in catalog if column.name not in _COLUMNS]:
        roles = [column for column in catalog if column.name in _COLUMNS]
        catalog = pl.DataFrame([*roles, pl.DataFrame(further).to_struct(FURTHER)])
    if plain_name(data.columns.type) == plain_name(data.columns.category):
        return catalog.with_columns(category="type")
    return catalog


def _check_ids(catalog: pl.DataFrame) -> pl.DataFrame:
    """The catalogue without its places, and with each parent spelled as among the items."""
    refuse_rounded_ids(catalog["item"], catalog)
    if "parent" in catalog:
        refuse_rounded_ids(catalog["parent"], catalog)
        parents = spelled_as(catalog["parent"], catalog["item"])
        is_item = parents.is_in(catalog["item"].implode()).fill_null(False)
        # All products with the parent NULL would become one.
        catalog = catalog.with_columns(parents.zip_with(is_item, blank_missing_words(parents)))
    return catalog.drop(FILE, LINE)


def drop_excluded(
    rows: pl.DataFrame, id_columns: Sequence[str], data: DataConfig, report: CleaningReport
) -> pl.DataFrame:
    """The rows in which none of these columns has an id that matches `data.exclude`."""
    if not data.exclude:
        return rows
    ids = pl.concat([rows[column].unique().cast(pl.String) for column in id_columns]).unique().sort()
    excluded = ids.filter(_is_excluded(ids, data))
    matches = [by_value(rows[column], lambda values: _is_excluded(values, data)) for column in id_columns]
    return report.drop(
        rows, pl.any_horizontal(matches), f"ids that match data.exclude ({listing(excluded, 6)})"
    )


def list_products(
    sold: pl.DataFrame, catalog: pl.DataFrame | None, data: DataConfig, report: CleaningReport
) -> Products:
    """The products behind the source's `item[,name]` rows and the catalogue's, in order of their ids.

    A variant, or another spelling, of a product's id becomes an alias of that product.
    """
    catalog = _clean_catalog(catalog, data, report)
    sold = sold.group_by(sold.columns).len("rows").cast(dict.fromkeys(sold.columns, pl.String))
    spelling = _Spelling.of(sold["item"], pl.concat([catalog["item"], catalog["parent"]]), data.fold_case)
    _require_common_id(sold, catalog, spelling, data, report.source_name)

    # A mention is an id as some table writes it (`alias`), with the product that it stands for (`item`).
    roots = _root_parents(catalog.select(spelling.canonical("item"), spelling.canonical("parent")), data)
    parents = catalog.select(item="parent").drop_nulls()
    mentions = pl.concat([catalog, parents, sold], how="diagonal")
    product = spelling.canonical("item").replace(roots["item"], roots["parent"])
    mentions = mentions.with_columns(alias="item", item=product)

    table = _names(mentions, spelling).join(_types(mentions, data), on="item", how="left")
    table = table.join(_preferred(mentions, spelling, "category"), on="item", how="left").sort("item")
    if FURTHER in mentions:
        further = _preferred(mentions, spelling, FURTHER)
        table = table.join(further, on="item", how="left", maintain_order="left").unnest(FURTHER)
    aliases = _aliases(mentions, table["item"], data, report)
    _advise_on_letter_case(table["item"], report)
    return Products(table, aliases)


def find_catalogued(
    products: Products, catalog: pl.DataFrame | None, data: DataConfig
) -> NDArray[np.bool_] | None:
    """[N]: whether `data.catalog` lists each product, which is then known before its first sale."""
    if catalog is None or data.catalog is None:
        return None
    is_listed = np.zeros(len(products), bool)
    is_listed[products.node_ids(catalog["item"]).drop_nulls().to_numpy()] = True
    return is_listed


def _clean_catalog(catalog: pl.DataFrame | None, data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """The catalogue with all its columns, less blank and excluded ids. With no catalogue, it has no rows."""
    empty = pl.DataFrame(schema=_COLUMNS)
    catalog = empty if catalog is None else pl.concat([empty, catalog], how="diagonal")
    catalog = report.drop(catalog, pl.col("item").is_null(), "no item in the catalogue")
    return catalog.filter(~_is_excluded(catalog["item"], data))


def _is_excluded(ids: pl.Series, data: DataConfig) -> pl.Series:
    if not data.exclude:
        return ids.is_null()
    try:
        return ids.str.contains(f"^(?:{data.exclude})$")
    except pl.exceptions.ComputeError:
        raise UserError(f"data.exclude={data.exclude} is not a regular expression.") from None


def _require_common_id(
    sold: pl.DataFrame, catalog: pl.DataFrame, spelling: _Spelling, data: DataConfig, source_name: str
) -> None:
    """Refuse a catalogue that lists none of the source's products, as it must use other ids."""
    if catalog.is_empty():
        return
    item = spelling.canonical("item")
    if sold.select(item).join(catalog.select(item), on="item").is_empty():
        raise UserError(
            f"No id in {data.catalog} is in {source_name}: "
            f'"{catalog["item"][0]}" against "{sold["item"].min()!s}".'
        )


def _root_parents(catalog: pl.DataFrame, data: DataConfig) -> pl.DataFrame:
    """`item,parent` for each variant, where a variant of a variant rolls all the way up."""
    variants = catalog.filter(pl.col("item") != pl.col("parent")).unique().sort("item")
    items = variants["item"]
    repeated = items.filter(items.is_duplicated())
    if len(repeated):
        raise UserError(f'{data.catalog} gives "{repeated[0]}" more than one parent.')
    for _ in range(len(variants).bit_length()):  # pointer jumping: each round doubles the distance climbed
        variants = variants.with_columns(pl.col("parent").replace(items, variants["parent"]))
    rootless = items.filter(variants["parent"].is_in(items.implode()))
    if len(rootless):
        raise UserError(f'In {data.catalog}, the parents of "{rootless[0]}" form a loop.')
    return variants


def _names(mentions: pl.DataFrame, spelling: _Spelling) -> pl.DataFrame:
    """`item,name`. A product's name beats a variant's, the catalogue's the log's, and common beats rare."""
    is_variant = spelling.canonical("alias") != pl.col("item")
    commonest_first = -pl.col("rows").cast(pl.Int64)  # null for the catalogue's, and nulls sort first
    named = mentions.drop_nulls("name")
    is_contested = named["item"].is_duplicated()
    best_first = named.filter(is_contested).sort(is_variant, commonest_first, "name")
    names = pl.concat([named.filter(~is_contested), best_first.unique("item", keep="first")])
    return mentions.select("item").unique().join(names.select("item", "name"), on="item", how="left")


def _types(mentions: pl.DataFrame, data: DataConfig) -> pl.DataFrame:
    """`item,type` for the products that have a type."""
    types = mentions.select("item", "type").drop_nulls().unique().sort("item")
    repeated = types["item"].filter(types["item"].is_duplicated())
    if len(repeated):
        raise UserError(f'{data.catalog} gives "{repeated[0]}" more than one type.')
    distinct = types["type"].n_unique()
    if distinct > MAX_TYPES:
        raise UserError(
            f"{data.catalog} has {distinct:,} node types; the limit is {MAX_TYPES}. Drop its type column."
        )
    return types


def _preferred(mentions: pl.DataFrame, spelling: _Spelling, column: str) -> pl.DataFrame:
    """Each product's value in a column, if it has one. Its own beats a variant's, and the first the rest.

    Shops list a product under several categories, so that is no error, as it is for types.
    """
    is_variant = spelling.canonical("alias") != pl.col("item")
    best_first = mentions.drop_nulls(column).sort(is_variant, maintain_order=True)
    return best_first.unique("item", keep="first").select("item", column)


def _aliases(
    mentions: pl.DataFrame, items: pl.Series, data: DataConfig, report: CleaningReport
) -> pl.DataFrame:
    """`alias,item` for each other id under which a product can be asked for."""
    is_other_id = pl.col("alias") != pl.col("item")
    aliases = mentions.filter(is_other_id).select("alias", "item").unique().sort("alias")
    if len(aliases):
        report.notes.append(
            f"Merged {count(len(aliases), 'id')} into others, as variants or other spellings."
        )
    if data.fold_case:
        lower_case = pl.DataFrame({"alias": items.str.to_lowercase(), "item": items}).filter(is_other_id)
        aliases = pl.concat([aliases, lower_case]).unique("alias").sort("alias")
    return aliases


def _advise_on_letter_case(items: pl.Series, report: CleaningReport) -> None:
    look_alikes = items.filter(items.str.to_uppercase().is_duplicated())
    if len(look_alikes):
        examples = listing(sorted(look_alikes, key=str.upper), 4)
        report.advice.append(
            f"{len(look_alikes):,} ids differ from another only in letter case "
            f"({examples}). If they are the same, set data.fold_case=true"
        )
