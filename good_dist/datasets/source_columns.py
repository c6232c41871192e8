"""Finds the columns of a log or an edge list, and names those that look like a role which has no column."""

import re
import shlex
from collections.abc import Mapping, Sequence
from itertools import combinations, starmap
from pathlib import Path

from good_dist.config.schema import ColumnsConfig, DataConfig
from good_dist.datasets.cleaning import CleaningReport
from good_dist.io.columns import ColumnSpec, plain_name
from good_dist.io.files import source_files
from good_sharding.digests import file_digest
from good_sharding.errors import UserError

# A column with one of these words in its name may have the role. The likeliest come first.
_MARKET_WORDS = "store shop market branch outlet country location region city channel"
_ROLE_WORDS = {
    "basket": "basket receipt invoice transaction ticket order cart",
    "item": "sku item product article barcode ean upc",
    "context": _MARKET_WORDS,
    "time": "date datetime timestamp time created day",
    "date": "date day datum fecha",
    "quantity": "quantity qty quantities units pieces pcs menge cantidad",
    "src": "src source head from subject user",
    "dst": "dst target tail to object item",
    "relation": f"relation rel predicate relationship type {_MARKET_WORDS}",  # an edge list's context
    "season": "season period snapshot year month week timestamp time date",
    "weight": "weight count frequency rating",
    "split": "split fold",
    "label": "label y sign positive negative exists class target link linked clicked is",
}
_DEFAULT_NAMES = ColumnsConfig()
MARKET_IN_PATH = "If each file is a market, set data.columns.context=file, or =folder if each folder is."
# In Shopify's export of orders, the order's number is `Name`, and `Receipt Number` is blank for web sales.
_SHOPIFY = {
    "basket": "Name",
    "item": "Lineitem sku",
    "time": "Created at",
    "quantity": "Lineitem quantity",
    "name": "Lineitem name",
}


def column_names(data: DataConfig) -> dict[str, str]:
    """The user's name for each role. A role of several columns goes on as `basket.1` and so on."""
    names: dict[str, str] = {}
    for role, value in data.columns:
        first, *others = [value] if isinstance(value, str) else value
        names |= {role: first} | {f"{role}.{number}": name for number, name in enumerate(others, start=1)}
    return names


def parts_of(role: str, data: DataConfig) -> list[str]:
    """The roles of the columns that make up a role, such as `basket` and `basket.1`."""
    return [part for part in column_names(data) if part.partition(".")[0] == role]


def is_renamed(role: str, data: DataConfig) -> bool:
    """Whether `data.columns` names this role's column."""
    return column_names(data).get(role) != getattr(_DEFAULT_NAMES, role, None)


def source_columns(
    data: DataConfig, required: Sequence[str], optional: Sequence[str], report: CleaningReport
) -> ColumnSpec:
    """The columns to read from a source, under the names that `data.columns` gives them.

    An optional column that the user has renamed becomes required: were `quantity` missed in silence, returns
    would count as sales. `name` is exempt, as it may be a column of the catalogue alone.
    """
    names = column_names(data)
    renamed = [role for role in optional if is_renamed(role, data) and role != "name"]
    required = [*required, *renamed]
    _refuse_shared_columns({role: names[role] for role in required})
    return ColumnSpec(
        required=required,
        optional=[role for role in optional if role not in renamed],
        names={role: [name] for role, name in names.items()},
        header=data.header,
        data=data,
        keeps_blank_rows=True,
        keeps_places=True,
        way_out=lambda role, header: _way_out(role.partition(".")[0], header, data),
        on_header=lambda header: report.header.update(dict.fromkeys(header)),
        say=report.notes.append,
    )


def likely_column(role: str, header: Sequence[str], data: DataConfig) -> str | None:
    """An unread name such as `Country`, `store_id` or `StoreNo` for a market, but not `shopper`."""
    taken = {plain_name(name) for other, name in column_names(data).items() if other not in ("type", role)}
    if role == "context" and data.kind == "edges":
        role = "relation"
    for word in _ROLE_WORDS.get(role, "").split():
        for name in header:
            words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
            if word in words and plain_name(name) not in taken:
                return name
    return None


def setting_for(role: str, column: str) -> str:
    """The setting that gives a column this role, quoted for a shell."""
    return shlex.quote(f"data.columns.{role}={column}")


def advise_on_unread(roles: Sequence[str], data: DataConfig, report: CleaningReport) -> None:
    """Name each column of the source that looks like one of these roles, which it has no column for."""
    for role in roles:
        if column := likely_column(role, list(report.header), data):
            report.advice.append(
                f'The column "{column}" is not read. If it is the {role}, set {setting_for(role, column)}'
            )


def values_in_paths(location: str, data: DataConfig) -> list[list[str]]:
    """For each file whose path may give a column, its digest and those values. They change the dataset."""
    names = {plain_name(name) for name in column_names(data).values()}
    values = {
        file.path: [value for key, value in file.columns.items() if plain_name(key) in names]
        for file in source_files(location)
    }
    return sorted([file_digest(Path(path)), *found] for path, found in values.items() if found)


def _refuse_shared_columns(names: Mapping[str, str]) -> None:
    """Refuse one column in two roles. A basket may be told by its time, and in part by its market."""
    for (role, name), (other, other_name) in combinations(names.items(), 2):
        kinds = {role.partition(".")[0], other.partition(".")[0]}
        may_share = kinds in ({"basket", "time"}, {"weight", "label"})
        may_share |= kinds == {"basket", "context"} and "basket.1" in names
        if plain_name(name) == plain_name(other_name) and len(kinds) > 1 and not may_share:
            first, second = sorted(kinds)
            raise UserError(
                f'"{name}" is both data.columns.{first} and data.columns.{second}. A column has one role.'
            )


def _way_out(role: str, header: Sequence[str], data: DataConfig) -> str:
    """What to do about a table that lacks this role's column."""
    present = set(map(plain_name, header))
    if data.kind == "baskets" and {"src", "dst"} <= present:
        return "For an edge list, set data.kind=edges."
    if role in _SHOPIFY and {*map(plain_name, _SHOPIFY.values())} <= present:
        return f"For Shopify's orders, set {' '.join(starmap(setting_for, _SHOPIFY.items()))}."
    column = likely_column(role, [name for name in header if plain_name(name) != role], data)
    ways = [f"Set {setting_for(role, column)}, if that is it." if column else f"Set data.columns.{role}."]
    known = present & {plain_name(name) for name in column_names(data).values()}
    if not (known or data.header):
        example = "src, dst" if data.kind == "edges" else "basket, item, time"
        ways.append(f"If the file has no header line, name its columns, as in 'data.header=[{example}]'.")
    if data.kind == "edges":
        return " ".join(ways)
    if role == "basket" and not column:
        ways.append("It may be several columns, as in 'data.columns.basket=[customer, time]'.")
    if role in ("basket", "item") and not column:
        ways.append(
            "A table with one basket per line, or a column per product, must be reshaped: a log has a row "
            "for each item of a basket."
        )
    if role in ("time", "context") and not data.orders:
        ways.append("If it is in a second table, with a row for each basket, name that in data.orders.")
    if role == "context":
        ways.append(MARKET_IN_PATH)
    return " ".join(ways)
