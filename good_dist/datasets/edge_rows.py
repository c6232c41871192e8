"""Brings an edge list, in whatever form it was published, to rows of `src,dst,context` and their options."""

import re
from dataclasses import replace

import polars as pl

from good_dist.config.schema import DataConfig
from good_dist.datasets.cleaning import FEW_ROWS, CleaningReport
from good_dist.datasets.ids import blank_missing_words, refuse_rounded_ids
from good_dist.datasets.source_columns import advise_on_unread, is_renamed, source_columns
from good_dist.io.columns import FILE, LINE, ColumnSpec, plain_name
from good_dist.io.delimited import WidthError
from good_dist.io.tables import read_table
from good_dist.io.values import place, refuse_any
from good_sharding.errors import UserError
from good_sharding.snapshots import TEST, TRAIN, VALIDATION
from good_sharding.spelling import join_spellings, plain_spelling

ONE_RELATION = "links"  # the context of an edge list that has no context column
# The optional columns, each with its value where it is absent.
_DEFAULTS = {"context": ONE_RELATION, "season": None, "weight": "1", "split": None, "label": "1"}
_IS_LINK = dict.fromkeys(["1", "+1", "true", "t", "yes", "y", "pos", "positive"], True)
_IS_LINK |= dict.fromkeys(["0", "-1", "false", "f", "no", "n", "neg", "negative"], False)
# What headers call the two ends of a link: where these are of one kind, and where they are of two.
_USUAL_ENDS = "src|dst|source|target|destination|head|tail|subject|object|from|to|start|end|[huvtso]"
_PEOPLE = "user|customer|client|member|household|shopper|buyer|visitor|session|student|patient|reviewer"
_THINGS = "item|product|sku|article|movie|film|book|song|track|artist|game|video|business|course|asin"
_NAME_OF_END = rf"^(?:{_USUAL_ENDS}|{_PEOPLE}|{_THINGS}|node|entity)(?:node|entity)?(?:id)?[12]?$"


def read_edges(data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """`src,dst,context,season,weight,split` as text, a boolean `label`, and each row's place.

    They come from the source, and from any files of held-out links.
    """
    required = ["src", "dst", "context"] if data.contexts else ["src", "dst"]
    spec = source_columns(data, required, [role for role in _DEFAULTS if role not in required], report)
    tables: dict[str, pl.DataFrame] = {}
    for split, location in [(TRAIN, data.source), (VALIDATION, data.validation), (TEST, data.test)]:
        if location:
            table = _read_links(location, spec)
            if data.header:
                table = _drop_count_line(_drop_header_lines(table, report), report)
            if split != TRAIN or ((data.validation or data.test) and "split" not in table):
                table = table.with_columns(split=pl.lit(split))
            if tables and ("context" in table) != ("context" in tables[TRAIN]):
                raise UserError(f"Of {data.source} and {location}, only one has a context column.")
            tables[split] = _read_labels(table, data, report)
    # Held-out files often have labels where the training file has only links.
    labelled = [table if "label" in table else table.with_columns(label=True) for table in tables.values()]
    rows = pl.concat(labelled, how="diagonal")
    absent = [role for role in _DEFAULTS if not any(role in table for table in tables.values())]
    has_own_advice = plain_name(data.columns.label) in map(plain_name, report.header)  # from `_read_labels`
    advise_on_unread([role for role in absent if role != "label" or not has_own_advice], data, report)
    if "context" in absent:
        report.notes.append(
            f'There is no context column, so all links are of one relation, "{ONE_RELATION}".'
        )
    rows = report.drop(rows, pl.all_horizontal(pl.col("src", "dst").is_null()), "no src")
    rows = rows.with_columns(
        pl.lit(_DEFAULTS[role], pl.String).alias(role) for role in absent if role not in rows
    )
    return _respell(rows, data, report)


def _read_links(location: str, spec: ColumnSpec) -> pl.DataFrame:
    """A table of links. If `data.header` ends in the label, a file that has only links may lack it."""
    try:
        return read_table(location, spec)
    except WidthError:
        if plain_name(spec.header[-1]) != plain_name(spec.names_of("label")[0]):
            raise
    required = [role for role in spec.required if role != "label"]
    return read_table(location, replace(spec, required=required, header=spec.header[:-1]))


def _drop_header_lines(rows: pl.DataFrame, report: CleaningReport) -> pl.DataFrame:
    """Drop a file's first row if it is a header: its ids occur nowhere else, and look like names."""
    first_rows = rows.unique(FILE, keep="first", maintain_order=True)
    others = rows.join(first_rows, [FILE, LINE], how="anti", maintain_order="left")
    ids = pl.concat([others["src"], others["dst"]]).implode()
    is_alone = ~pl.any_horizontal(pl.col("src", "dst").is_in(ids))
    names = pl.col("src", "dst").str.to_lowercase()
    is_named = pl.all_horizontal(names.str.replace_all(r"[\s_#]", "").str.contains(_NAME_OF_END))
    if "context" in rows:
        is_alone &= ~pl.col("context").is_in(others["context"].implode())
    if len(others) and others["src"].str.contains(r"\d").all():
        is_named |= ~pl.any_horizontal(names.str.contains(r"\d"))
    headers = first_rows.filter(is_alone & is_named)
    if headers.is_empty() or others.is_empty():
        return rows
    report.notes.append(
        f'{place(headers)} is a header, with "{headers["src"][0]}" and "{headers["dst"][0]}". It is no link.'
    )
    return rows.join(headers, [FILE, LINE], how="anti", maintain_order="left")


def _drop_count_line(rows: pl.DataFrame, report: CleaningReport) -> pl.DataFrame:
    """Drop a first row that gives the number of nodes, and then that of the links which follow."""
    if len(rows) <= FEW_ROWS:
        return rows
    nodes, links = rows.select("src", "dst").cast(pl.Int64, strict=False).row(0)
    if nodes is None or links != len(rows) - 1:
        return rows
    ids = pl.concat([rows["src"][1:], rows["dst"][1:]]).unique()
    if nodes < len(ids) or str(links) in ids:
        return rows
    report.notes.append(f"{place(rows)} counts {nodes:,} nodes and {links:,} links. It is no link.")
    return rows[1:]


def _read_labels(rows: pl.DataFrame, data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """Turn `label` into whether each row is a link. A column of that name may also hold captions."""
    if "label" not in rows:
        return rows
    written = rows["label"]
    labels = plain_spelling(written).str.to_lowercase().replace_strict(_IS_LINK, default=None)
    others = written.filter(labels.is_null()).drop_nulls()
    if not written.count() and not is_renamed("label", data):
        return rows.drop("label")
    has_captions = labels.all() and len(others)  # so no row is marked as a non-link
    if has_captions and not is_renamed("label", data):
        report.advice.append(
            f'The column "label" is not read, as it holds "{others[0]}", so every row is a link. To mark '
            "non-links, write 1 and 0. If it is the relation, set data.columns.context=label"
        )
        return rows.drop("label")
    fault = (
        "which is neither 1, for a link, nor 0. If the column is the relation, set data.columns.context=label"
    )
    refuse_any(others, written, rows, fault)
    return rows.with_columns(labels)


def _respell(rows: pl.DataFrame, data: DataConfig, report: CleaningReport) -> pl.DataFrame:
    """The rows with each id in one spelling, and with null for the words that stand for it."""
    for role in ("src", "dst", "context"):
        refuse_rounded_ids(rows[role], rows)
    link_numbers = pl.int_range(len(rows), eager=True)
    ends = join_spellings(pl.concat([rows["src"], rows["dst"]]), pl.concat([link_numbers, link_numbers]))
    rows = rows.with_columns(
        src=ends.head(len(rows)),
        dst=ends.tail(len(rows)),
        context=join_spellings(rows["context"]),
        season=plain_spelling(blank_missing_words(rows["season"])),
        weight=blank_missing_words(rows["weight"]),
    )
    if data.bipartite is None:
        _check_kinds_of_ends(rows, data, report)
    return rows


def _check_kinds_of_ends(rows: pl.DataFrame, data: DataConfig, report: CleaningReport) -> None:
    """Speak up if the columns' names say that src and dst are different things, and yet they share an id."""
    names = [data.columns.src, data.columns.dst]
    src, dst = map(plain_name, names)
    shared = rows["src"].filter(rows["src"].is_in(rows["dst"].implode())).drop_nulls()
    is_usual = re.match(rf"(?:{_USUAL_ENDS})(?:node|id|$)", src)
    has_one_stem = any(src[start : start + 4] in dst for start in range(max(len(src) - 3, 1)))
    if shared.is_empty() or is_usual or has_one_stem:
        return
    message = (
        f'In {report.source_name}, "{shared[0]}" is an id in both "{names[0]}" and "{names[1]}". If those '
        "are different kinds of node, set data.bipartite=true. If it is one node, set data.bipartite=false"
    )
    if re.search(_PEOPLE, src + dst) and re.search(_THINGS, src + dst):
        raise UserError(message)
    report.advice.append(message)
