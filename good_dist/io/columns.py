"""Finds the columns that a reader needs in a table's header.

A **role** is our name for a column, such as `item`. The user's table may call it something else.
"""

import re
import unicodedata
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from good_dist.config.schema import DataConfig
from good_sharding.errors import UserError, listing, suggestion

TITLE_LINES = 50  # how far down a header is looked for, as exports often start with a title
FILE = "@file"  # the column with the name of each row's file, or sheet
LINE = "@line"  # the column with each row's number there, from 1

Header = Sequence[str | None]


@dataclass(frozen=True)
class ColumnSpec:
    """The columns to read, by role. Letter case, spaces and underscores in a header do not matter."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each role that users may rename, the names to look for, in order of preference."""
    header: Sequence[str] = ()
    """The names of the columns of a text file that has no header line."""
    data: DataConfig | None = None
    """The settings that give the encoding and the delimiter, if the table is one that they name."""
    categorical: Sequence[str] = ()
    """The roles to return as Categorical, which takes a fraction of the memory."""
    keeps_blank_rows: bool = False
    """Whether to return rows that are blank in all these columns, for a reader that counts what it drops."""
    keeps_places: bool = False
    """Whether to return the file and the line of each row too, as `FILE` and `LINE`."""
    keeps_other_columns: bool = False
    """Whether to return every other column that has a name too, under that name."""
    forbids_other_columns: bool = False
    """Whether to refuse a table that has any other column."""
    only_checks_header: bool = False
    """Whether to read few rows or none, as the table may not fit in memory."""
    way_out: Callable[[str, Sequence[str]], str] = lambda role, header: ""
    """What an error tells users to do if a role is not among the names of a header."""
    on_header: Callable[[Sequence[str]], object] = lambda header: None
    """It is called with the names in each header that is read."""
    say: Callable[[str], object] = warnings.warn
    """It tells the user how a file was read, if not as UTF-8 with commas."""

    def fit(self, header: Header, is_prose: bool = False) -> tuple[int, int]:
        """How well a line serves as the header: the required roles that it has, and then its width.

        The width picks the line that an error quotes, so it is 0 if no column is missing. A line that was cut
        at spaces may be prose, and needs two roles to count.
        """
        sought = self.required or self.optional
        found = sum(role in sought for role in self.matches(header))
        if is_prose and found < 2:
            return 0, 0
        return found, 0 if self.required and found == len(sought) else len(filled_cells(header))

    def positions(self, header: Header, table_name: object) -> dict[str, int]:
        """The index in `header` of each role that it has. A missing or repeated column is refused."""
        matches = self.matches(header)
        present = filled_cells(header)
        self.on_header(present)
        for role in (*self.required, *self.optional):
            name = self.names_of(role)[0]
            if role in self.required and role not in matches:
                columns = f"Its columns are {listing(present)}." if present else "It is empty."
                hints = f"{suggestion(name, present)} {self.way_out(role, present)}".rstrip()
                raise UserError(f'{table_name} has no column "{name}". {columns}{hints}')
            if len(matches.get(role, ())) > 1:
                raise UserError(f'{table_name} has several columns named "{name}". Keep one.')
        positions = {role: indices[0] for role, indices in matches.items()}
        for index, cell in enumerate(header):
            if (name := (cell or "").strip()) and index not in positions.values():
                if self.forbids_other_columns:
                    raise UserError(f"{table_name} has other columns.")
                if self.keeps_other_columns:
                    positions[f"{name} ({index + 1})" if name in positions else name] = index
        return positions

    def names_of(self, role: str) -> Sequence[str]:
        """The names that a role's column may have, in order of preference."""
        return self.names.get(role, [role])

    def matches(self, header: Header) -> dict[str, list[int]]:
        """The indices of each role's cells. An optional role never takes a column that has another role."""
        cells = [plain_name(cell or "") for cell in header]
        matches: dict[str, list[int]] = {}
        for role in (*self.required, *self.optional):
            for name in map(plain_name, self.names_of(role)):
                indices = [index for index, cell in enumerate(cells) if cell == name]
                if indices and (role in self.required or indices not in matches.values()):
                    matches.setdefault(role, indices)
        return matches


def filled_cells(header: Header) -> list[str]:
    """The cells of a header that are not blank."""
    return [cell for cell in header if cell]


def plain_name(name: str) -> str:
    """A column's name without letter case, spaces, underscores, a byte-order mark or a comment's `#`."""
    return re.sub(r"^#(?=.)|[\s_\ufeff]", "", unicodedata.normalize("NFKC", name)).casefold()
