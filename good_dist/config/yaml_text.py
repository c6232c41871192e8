"""Reads YAML as people write settings in it."""

import re
from typing import Any

import yaml

from good_sharding.errors import UserError

MAX_CHARACTERS, MAX_VALUES, MAX_DEPTH = 2**20, 100_000, 20


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text for the schema to convert. Plain YAML reads the country NO as false."""

    def __init__(self, text: str | bytes) -> None:
        super().__init__(text)
        self._depth = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # values and levels, with aliases written out

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        node = super().compose_node(parent, index) if self._depth <= MAX_DEPTH else None
        self._depth -= 1
        if node is None or self._extent(node)[1] > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested more than {MAX_DEPTH} deep.")
        if self._extent(node)[0] > MAX_VALUES:
            raise yaml.YAMLError(f"it holds more than {MAX_VALUES:,} values.")
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Plain YAML keeps the last of two `train:` sections, and says nothing."""
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.YAMLError(f'"{key.value}" is given again on line {key.start_mark.line + 1}.')
            seen.add(key.value)
        return mapping

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        if node not in self._extents:
            children = [] if isinstance(node, yaml.ScalarNode) else node.value
            within = [
                self._extents.get(each[1] if isinstance(each, tuple) else each, (1, 1)) for each in children
            ]
            self._extents[node] = (
                1 + sum(size for size, _ in within),
                1 + max((levels for _, levels in within), default=0),
            )
        return self._extents[node]


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(null|~|)$"), ["n", "~", ""])
_Loader.add_constructor("tag:yaml.org,2002:null", lambda loader, node: None)


def parse_yaml(text: str | bytes, place: str) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{place[:200]} is too long for settings: the limit is {MAX_CHARACTERS >> 20} MiB.")
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{place[:200]} is not valid YAML: {error}") from None
