"""Finds the columns that a reader needs in a table's header.

A **role** is our name for a column, such as `item`. The user's table may call it something else.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from good_sharding.errors import UserError, listing, suggestion

TITLE_LINES = 50  # how far down a header is looked for, as exports often start with a title

Header = Sequence[str | None]


class HeaderFit(NamedTuple):
    """How well a line serves as the header. The larger of two is the better."""

    required_found: int
    width: int  # its filled cells, to pick the line that an error quotes. It is 0 if no column is missing


@dataclass(frozen=True)
class ColumnSpec:
    """The columns to read, by role. Letter case, spaces and underscores in a header do not matter."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each role that users may rename, the names to look for, in order of preference."""
    header: Sequence[str] = ()
    """The names of the columns of a text file that has no header line."""
    categorical: Sequence[str] = ()
    """The roles to return as Categorical, which takes a fraction of the memory."""
    keeps_blank_rows: bool = False
    """Whether to return rows that are blank in all these columns, for a reader that counts what it drops."""
    keeps_other_columns: bool = False
    """Whether to return every other column that has a name too, under that name."""
    forbids_other_columns: bool = False
    """Whether to refuse a table that has any other column."""
    way_out: str = "Set data.columns.{role}."
    """How an error tells users to rename a column."""
    on_header: Callable[[Sequence[str]], object] = lambda header: None
    """It is called with the names in each header that is read."""

    def fit(self, header: Header) -> HeaderFit:
        """How well this line serves as the header, for choosing among lines, delimiters and sheets."""
        if not self.required:
            return HeaderFit(len(self._matches(header)), width=len(filled_cells(header)))
        required_found = sum(role in self.required for role in self._matches(header))
        if required_found == len(self.required):
            return HeaderFit(required_found, width=0)
        return HeaderFit(required_found, width=len(filled_cells(header)))

    def positions(self, header: Header, table_name: object) -> dict[str, int]:
        """The index in `header` of each role that it has. A missing or repeated column is refused."""
        self.on_header(filled_cells(header))
        matches = self._matches(header)
        for role in (*self.required, *self.optional):
            if role in self.required and role not in matches:
                raise self._missing_column_error(role, header, table_name)
            if len(matches.get(role, ())) > 1:
                raise UserError(f'{table_name} has several columns named "{self._names(role)[0]}". Keep one.')
        if self.forbids_other_columns and len(filled_cells(header)) > len(matches):
            raise UserError(f"{table_name} has other columns.")
        positions = {role: indices[0] for role, indices in matches.items()}
        if self.keeps_other_columns:
            for index, name in enumerate(header):
                if name and name.strip() and index not in positions.values():
                    name = name.strip()
                    positions[f"{name} ({index + 1})" if name in positions else name] = index
        return positions

    def _names(self, role: str) -> Sequence[str]:
        return self.names.get(role, [role])

    def _matches(self, header: Header) -> dict[str, list[int]]:
        """For each role that `header` has, the indices of the cells with the first of its names to occur."""
        cells = [_normalise(cell or "") for cell in header]
        matches = {}
        for role in (*self.required, *self.optional):
            for name in map(_normalise, self._names(role)):
                if name in cells:
                    matches[role] = [index for index, cell in enumerate(cells) if cell == name]
                    break
        return matches

    def _missing_column_error(self, role: str, header: Header, table_name: object) -> UserError:
        name = self._names(role)[0]
        present = filled_cells(header)
        columns = f"Its columns are {listing(present)}." if present else "It is empty."
        if role == "basket" and "src" in map(_normalise, present):
            way_out = " For an edge list, set data.kind=edges."
        elif role in self.names:
            way_out = f" {self.way_out.format(role=base_role(role))}"
        else:
            way_out = ""
        return UserError(
            f'{table_name} has no column "{name}". {columns}{suggestion(name, present)}{way_out}'
        )


def base_role(role: str) -> str:
    """The role as users know it. Where several columns make up one, `basket.1` is a column of `basket`."""
    return role.partition(".")[0]


def filled_cells(header: Header) -> list[str]:
    """The cells of a header that are not blank."""
    return [cell for cell in header if cell]


def _normalise(name: str) -> str:
    """The name without letter case, spaces, underscores or a byte-order mark."""
    return re.sub(r"[\s_\ufeff]", "", name).casefold()
