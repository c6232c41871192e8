"""Checks the contexts that a task's settings name against those that the data has."""

import difflib

from good_dist.config.schema import Config
from good_sharding.errors import UserError, listing, suggestion
from good_sharding.spelling import plain_id

TYPO_SIMILARITY = 0.8  # difflib's ratio: "nroth" is this similar to "north", and "east" is less so to "west"
SHORTEST_TYPO = 4  # characters. Shorter names, such as "c1" and "c2", differ in one place on purpose


def require_known(
    setting: str, names: list[str], known: list[str], subject: str = "the data has", way_out: str = ""
) -> None:
    """Refuse a setting that names a context which is not among the `known` ones."""
    known_set = set(known)
    for name in names:
        if name not in known_set:
            raise UserError(
                f'{setting}: {subject} no context "{name}".{suggestion(name, known)} '
                f"The contexts are {listing(known)}.{way_out}"
            )


def refuse_typo(target: str, config: Config, known: list[str]) -> None:
    """Refuse an unknown target whose name looks like that of a context, or of a value grouped into one.

    It would be forecast as a new market, while the market that was meant served as one of its inputs.
    """
    if target in known:
        return
    context_by_spelling = {context: context for context in known}
    for group, raw_values in config.data.contexts.items():
        if group in known:
            context_by_spelling.update(dict.fromkeys(raw_values, group))
    for spelling, context in context_by_spelling.items():
        if _is_misspelling(target.casefold(), spelling.casefold()):
            raise UserError(
                f'task.targets: the data has no context "{target}". Did you mean "{context}"? '
                "If it is a market that has not opened yet, set task.new_market=true."
            )


def _is_misspelling(typed: str, intended: str) -> bool:
    if len(typed) == len(intended) >= SHORTEST_TYPO:
        wrong_characters = sum(left != right for left, right in zip(typed, intended, strict=True))
        if wrong_characters == 1:
            return True
    is_same_number = plain_id(typed) == plain_id(intended)
    is_anagram = sorted(typed) == sorted(intended)
    is_similar = bool(difflib.get_close_matches(typed, [intended], cutoff=TYPO_SIMILARITY))
    return is_same_number or is_anagram or is_similar
