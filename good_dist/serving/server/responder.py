"""Answers the server's requests from one version of a forecast. Requests that are alike share a call."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

import polars as pl
import torch
from cachetools import LRUCache
from fastapi import HTTPException
from torch import Tensor

from good_dist.io.stages import stage
from good_dist.retrieval.carts import Carts
from good_dist.serving.cold_start import Basis
from good_dist.serving.contexts import find_target
from good_dist.serving.forecast import Forecast
from good_dist.serving.requests import ListOptions
from good_dist.serving.result_columns import (
    UNKNOWN,
    Columns,
    addition_columns,
    partner_columns,
    score_columns,
)
from good_dist.serving.rules import Rules
from good_dist.serving.server import schemas
from good_dist.serving.server.schemas import CompleteRequest, RecommendRequest, Request, ScoreRequest
from good_dist.serving.top_k import TopK
from good_sharding.errors import UserError, listing

CACHED_BYTES = 2**26  # of answers to /recommend, which is room for about 50,000 lists of ten
PRECOMPUTED_TOP = 20
MAX_PRECOMPUTED_LISTS = 2**20  # they take 400 MB, and up to an hour
PRECOMPUTED_AT_ONCE = 512

Outcome = bytes | Exception  # an answer in JSON, or why there is none
NodeIds = dict[str, int]  # of the products of one request, with `UNKNOWN` for some


class Responder:
    """A forecast, with the shop's rules as they were read for it.

    It builds no tables, as each step in Polars has a fixed cost that only a large request makes up for.
    """

    def __init__(self, forecast: Forecast, rules: Rules) -> None:
        self.forecast = forecast
        self.rules = rules
        self.loaded_at = datetime.now(UTC)
        self.dates = schemas.Dates.model_validate(
            forecast.period.to_json() if forecast.period else dict.fromkeys(schemas.Dates.model_fields)
        )
        self.cache: LRUCache[Request, bytes] = LRUCache(CACHED_BYTES, getsizeof=len)  # for one thread only
        self._precomputed: dict[str, TopK] = {}
        self._items = forecast.products.table["item"].to_list()
        self._names = forecast.products.table["name"].to_list()
        self._node_ids = {item: node_id for node_id, item in enumerate(self._items)}

    def warm_up(self) -> None:
        """Ask as many targets as are kept, as a scorer leaves some work to its first request."""
        targets = self.forecast.targets
        for context in targets.contexts[: targets.capacity]:
            demand = targets[context].scorer.demand
            item = self._items[int(demand.sales.argmax()) if demand else 0]
            requests = [
                RecommendRequest(item=item, context=context),
                CompleteRequest(items=[item], context=context),
            ]
            for outcome in self.respond(requests):
                if isinstance(outcome, Exception):
                    raise outcome

    def precompute(self, is_cancelled: threading.Event) -> None:
        """Make every product's list in every target, so that /recommend only has to look it up."""
        targets = self.forecast.targets
        count = len(targets) * len(self._items)
        if count > MAX_PRECOMPUTED_LISTS:
            raise UserError(
                f"--precompute makes at most {MAX_PRECOMPUTED_LISTS:,} lists, and {len(targets):,} targets "
                f"of {len(self._items):,} products have {count:,}. Leave it out."
            )
        top = min(PRECOMPUTED_TOP, len(self._items) - 1)
        with stage("Precomputing lists", count) as progress:
            for context, target in targets.items():
                rules = self.rules.in_market(context)
                chunks = []
                for queries in torch.arange(len(self._items), device=targets.device).split(
                    PRECOMPUTED_AT_ONCE
                ):
                    if is_cancelled.is_set():
                        return
                    chunks.append(target.top_partners(queries, top, rules, by_affinity=targets.has_rates))
                    progress.advance(len(queries))
                self._precomputed[context] = TopK.concat(chunks, top, targets.device)

    def respond(self, requests: Sequence[Request]) -> list[Outcome]:
        """Return each request's answer, or its error. A mistake in one does not affect the others."""
        outcomes: dict[int, Outcome] = {}
        groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        node_ids = [self._look_up(request.products) for request in requests]
        for index, request in enumerate(requests):
            if error := _all_unknown_error(request, node_ids[index]):
                outcomes[index] = error
            else:
                groups[_likeness(request, index)].append(index)

        for indices in groups.values():
            try:
                answers = self._answer([requests[i] for i in indices], [node_ids[i] for i in indices])
                outcomes |= zip(indices, answers, strict=True)
            except UserError as error:
                outcomes |= dict.fromkeys(indices, HTTPException(HTTPStatus.BAD_REQUEST, str(error)))
            except Exception as error:
                outcomes |= dict.fromkeys(indices, error)
        return [outcomes[index] for index in range(len(requests))]

    def _look_up(self, items: Sequence[str]) -> NodeIds:
        node_ids = {item: self._node_ids.get(item, UNKNOWN) for item in items}
        if others := _unknown(node_ids):  # which may be variants, or other spellings
            found = self.forecast.products.node_ids(pl.Series(others)).fill_null(UNKNOWN)
            node_ids |= zip(others, found, strict=True)
        return node_ids

    def _find_context(self, request: Request) -> str:
        try:
            return find_target(request.context, self.forecast.targets)
        except UserError as error:
            if request.context is not None:
                raise HTTPException(HTTPStatus.NOT_FOUND, str(error)) from None
            raise UserError(f"Give a context: one of {listing(self.forecast.contexts)}.") from None

    def _answer(self, requests: Sequence[Request], node_ids: Sequence[NodeIds]) -> list[bytes]:
        """Answer requests that differ only in their products."""
        first = requests[0]
        context = self._find_context(first)
        options = ListOptions(rules=self.rules, **first.options)
        options.check(self.forecast.has_rates)
        model: type[schemas.Answer]
        if isinstance(first, ScoreRequest):
            model = schemas.ScoreAnswer
            bodies = [self._score(first, node_ids[0], context)]
        else:
            model = schemas.ListAnswer
            ask = self._recommend if isinstance(first, RecommendRequest) else self._complete
            bodies = self._lists(ask(node_ids, context, options), len(requests))
        answers = [
            model(forecast=self.dates, context=context, unknown=_unknown(ids), **body)
            for body, ids in zip(bodies, node_ids, strict=True)
        ]
        return [answer.model_dump_json(exclude_unset=True).encode() for answer in answers]

    def _score(self, request: ScoreRequest, node_ids: NodeIds, context: str) -> dict[str, Any]:
        pairs = self._to_tensor([[node_ids[pair.src], node_ids[pair.dst]] for pair in request.pairs]).T
        rows = _rows(score_columns(self.forecast.targets[context], pairs, request.details))
        return {"scores": [dict(pair) | row for pair, row in zip(request.pairs, rows, strict=True)]}

    def _recommend(self, node_ids: Sequence[NodeIds], context: str, options: ListOptions) -> Columns:
        queries = self._to_tensor([node_id for ids in node_ids for node_id in ids.values()])
        return partner_columns(
            self.forecast.targets, context, queries, options, self._precomputed.get(context)
        )

    def _complete(self, node_ids: Sequence[NodeIds], context: str, options: ListOptions) -> Columns:
        contents = [sorted(set(ids.values()) - {UNKNOWN}) for ids in node_ids]
        cart_index = self._to_tensor([cart for cart, content in enumerate(contents) for _ in content])
        lines = self._to_tensor([node_id for content in contents for node_id in content])
        return addition_columns(
            self.forecast.targets, context, Carts(cart_index, lines, len(contents)), options
        )

    def _lists(self, columns: Columns, count: int) -> list[dict[str, Any]]:
        lists: list[dict[str, Any]] = [{"basis": None, "partners": []} for _ in range(count)]
        for row in _rows(columns):
            body = lists[row["question"]]
            body["basis"] = Basis(row["basis"]).label
            body["partners"].append(
                row | {"item": self._items[row["dst_id"]], "name": self._names[row["dst_id"]]}
            )
        return lists

    def _to_tensor(self, indices: Sequence[Any]) -> Tensor:
        return torch.tensor(indices, dtype=torch.int64, device=self.forecast.targets.device)


def _unknown(node_ids: NodeIds) -> list[str]:
    return [item for item, node_id in node_ids.items() if node_id == UNKNOWN]


def _all_unknown_error(request: Request, node_ids: NodeIds) -> HTTPException | None:
    """The error for a request that names no known product, unless it takes the best sellers instead."""
    if len(_unknown(node_ids)) < len(node_ids) or request.options.get("fill_unknown"):
        return None
    way_out = "" if isinstance(request, ScoreRequest) else " For the best sellers, set fill_unknown to true."
    if not node_ids:
        return HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, f"items is empty.{way_out}")
    return HTTPException(HTTPStatus.NOT_FOUND, f"The forecast does not know {listing(node_ids)}.{way_out}")


def _likeness(request: Request, index: int) -> tuple[Any, ...]:
    """What is equal for the requests that can share a call. One for scores is a batch by itself."""
    if isinstance(request, ScoreRequest):
        return (index,)
    return type(request), request.context, *request.options.values()


def _rows(columns: Columns) -> list[dict[str, Any]]:
    values = {name: numbers.tolist() for name, numbers in columns.numbers.items()}
    if columns.reasons is not None:
        values["reasons"] = columns.reasons.to_list()
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]
