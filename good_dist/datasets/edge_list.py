"""From an edge list to graphs: directed or not, with seasons or with a split."""

import polars as pl

from good_dist.config.schema import DataConfig
from good_dist.datasets.bipartite import prefix_sources, with_sides_as_types
from good_dist.datasets.catalog import drop_excluded, find_catalogued, list_products, read_catalog
from good_dist.datasets.cleaning import CleaningReport, count
from good_dist.datasets.context_groups import group_contexts, limit_snapshots
from good_dist.datasets.edge_rows import read_edges
from good_dist.datasets.non_products import advise_on_non_products
from good_dist.datasets.seasons import order_seasons
from good_dist.datasets.source_interface import Source
from good_dist.datasets.splitting import parse_splits, split_links
from good_dist.io.values import parse_numbers
from good_sharding.errors import UserError
from good_sharding.snapshot_sets import STATIC_SEASONS, SnapshotSet
from good_sharding.snapshots import WHOLE, DatasetContents, Edges, Metadata

NON_LINKS = "non_links"  # the name of their table in a dataset
_IS_STATIC = pl.col("season").is_null()


class EdgeList(Source):
    """A user's table of links, `src,dst[,context][,season][,weight][,split][,label]`."""

    def check_settings(self, data: DataConfig) -> None:
        for setting in ("since", "until", "season_start", "max_basket_span"):
            if getattr(data, setting):
                raise UserError(f"data.{setting} needs dated rows, and an edge list has none.")
        if data.orders:
            raise UserError("data.orders is for a log of baskets, and not for an edge list.")

    def fingerprint_values(self, data: DataConfig) -> list[object]:
        # The families differ in their default for `max_basket`, which does nothing here.
        return super().fingerprint_values(data.model_copy(update={"max_basket": DataConfig().max_basket}))

    def read(self, data: DataConfig) -> DatasetContents:
        report = CleaningReport(data.source)
        catalog = read_catalog(data)
        rows = _clean(read_edges(data, report), data, report)
        if data.bipartite:
            rows = prefix_sources(rows)
        ends = pl.concat([rows["src"], rows["dst"]])
        products = list_products(ends.to_frame("item"), catalog, data, report)
        if data.bipartite:
            products = with_sides_as_types(products)
        rows = rows.with_columns(
            src=products.node_ids(rows["src"]).cast(pl.Int32),
            dst=products.node_ids(rows["dst"]).cast(pl.Int32),
        )
        if not data.directed:
            rows = report.drop(
                rows, pl.col("src") == pl.col("dst"), "a link from a node to itself", is_fault=True
            )
        report.require_most_rows(len(rows))
        non_links = rows.filter(~pl.col("label"))
        rows = rows.filter("label")
        if len(non_links):
            report.notes.append(
                f"Set aside {count(len(non_links), 'row')}: non-links, which are negatives in training and "
                "evaluation."
            )
        report.require_rows(rows)

        links = _merge_repeats(rows, data.directed, report)
        seasons = order_seasons(links["season"].drop_nulls().unique().sort().to_list(), report.source_name)
        contexts = links["context"].unique().sort().to_list()
        snapshots, edges = _collect_edges(
            _number_seasons(links, seasons, data, report), contexts, data.directed
        )
        limit_snapshots(len(snapshots), report.source_name)
        report.advice += advise_on_non_products(products.table["item"], None, data)

        metadata = Metadata(
            contexts=contexts,
            seasons=seasons,
            linked=snapshots,
            directed=data.directed,
            given_split=links["split"].count() > 0,  # only static links have kept theirs
            nodes=len(products),
        )
        return DatasetContents(
            metadata=metadata,
            products=products,
            snapshots=snapshots,
            graphs=[edges],
            notes=report.notes,
            tables=_non_link_tables(non_links, links, seasons, data, report),
            catalogued=find_catalogued(products, catalog, data),
            advice=report.advice,
        )


def _clean(rows: pl.DataFrame, data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """The usable rows, with a positive `weight`, a grouped `context`, and a `split` only if static."""
    rows = report.drop_blanks(rows, ["src", "dst", "context", "label"])
    rows = rows.with_columns(weight=pl.when("label").then("weight").otherwise(pl.lit("1")))
    rows = report.drop_blanks(rows, ["weight"])
    report.require_rows(rows)
    rows = rows.with_columns(weight=parse_numbers(rows["weight"], rows))
    rows = report.drop(rows, pl.col("weight") <= 0, "a weight that is not positive", is_fault=True)
    rows = drop_excluded(rows, ["src", "dst"], data, report)
    rows = group_contexts(rows, data.contexts, report)
    context_has_seasons = (~_IS_STATIC).any().over("context")
    rows = report.drop(
        rows, _IS_STATIC & context_has_seasons, "no season, in a context that has seasons", is_fault=True
    )
    if rows.filter(~_IS_STATIC)["split"].count():
        report.notes.append(
            "Contexts with seasons are split by season, so the split given for them is not used."
        )
    rows = rows.with_columns(split=pl.when(_IS_STATIC).then("split"))
    rows = rows.with_columns(split=parse_splits(rows["split"], rows))
    if rows["split"].count():
        rows = report.drop(rows, _IS_STATIC & pl.col("split").is_null(), "no split", is_fault=True)
    return rows


def _merge_repeats(rows: pl.DataFrame, directed: bool, report: CleaningReport) -> pl.DataFrame:
    """One row per link. Repeats add up; listed both ways round, an undirected link has the larger weight."""
    identity = ["context", "season", "src", "dst"]
    links = rows.group_by(*identity, "split").agg(pl.col("weight").sum())
    if not directed:
        links = links.with_columns(src=pl.min_horizontal("src", "dst"), dst=pl.max_horizontal("src", "dst"))
    # A link given in two splits stays in the earlier, so that nothing trained on is tested.
    links = links.sort("split", "weight", descending=[False, True]).unique(identity, keep="first")
    if merged := len(rows) - len(links):
        report.notes.append(f"Merged {count(merged, 'row')} into links that other rows give.")
    return links


def _number_seasons(
    links: pl.DataFrame, seasons: list[str], data: DataConfig, report: CleaningReport
) -> pl.DataFrame:
    """The links with their seasons as numbers. A static link comes twice: in its split, and in the whole."""
    season_number = pl.col("season").replace_strict(seasons, range(len(seasons)))
    split_number = pl.col("split").cast(pl.String).replace_strict(STATIC_SEASONS)
    static_links = links.filter(_IS_STATIC)
    tables = [
        links.filter(~_IS_STATIC).with_columns(season=season_number),
        split_links(static_links, data, report).with_columns(season=split_number),
        static_links.with_columns(season=pl.lit(STATIC_SEASONS[WHOLE])),
    ]
    return pl.concat(table.drop("split").cast({"season": pl.Int32}) for table in tables)


def _non_link_tables(
    rows: pl.DataFrame, links: pl.DataFrame, seasons: list[str], data: DataConfig, report: CleaningReport
) -> dict[str, pl.DataFrame]:
    """The table `context,season,src,dst` of any given non-links, with seasons numbered as for links."""
    if rows.is_empty():
        return {}
    unreported = CleaningReport(report.source_name)  # what it would say has been said of the links
    pairs = _merge_repeats(rows, data.directed, unreported)
    identity = ["context", "season", "src", "dst"]
    pairs = pairs.join(links.select(*identity, is_link=True), identity, how="left", nulls_equal=True)
    pairs = report.drop(pairs, pl.col("is_link").is_not_null(), "a non-link that another row gives as a link")
    has_links = pl.col("season").is_in(seasons).fill_null(True)
    pairs = report.drop(pairs, ~has_links, "a non-link in a season that has no links")
    pairs = _number_seasons(pairs, seasons, data, unreported).filter(
        pl.col("season") != STATIC_SEASONS[WHOLE]
    )
    return {NON_LINKS: pairs.select(identity).sort(identity)}


def _collect_edges(links: pl.DataFrame, contexts: list[str], directed: bool) -> tuple[SnapshotSet, Edges]:
    """The snapshots and the edges of distinct `context,season,src,dst,weight` links."""
    links = links.cast({"context": pl.Enum(contexts), "weight": pl.Float32})
    if not directed:
        links = pl.concat([links, links.with_columns(src="dst", dst="src")])
    links = links.sort("context", "season", "src", "dst")
    snapshots, positions = SnapshotSet.of_rows(contexts, links)
    return snapshots, Edges(positions, *(links[name].to_numpy() for name in ("src", "dst", "weight")))
