"""Micro-batching: the requests that arrive while the model is busy are all answered in its next turn."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from fastapi import HTTPException

from good_dist.serving.server.responder import Outcome
from good_dist.serving.server.schemas import Request

MAX_BATCH = 64
MAX_WAITING = 1024  # beyond that a request is turned away, as its client would have given up before its turn


class Batcher:
    """Hands requests to `respond` in one thread. No request waits for a batch to fill."""

    def __init__(self, respond: Callable[[Sequence[Request]], list[Outcome]]) -> None:
        self._respond = respond
        self._waiting: asyncio.Queue[tuple[Request, asyncio.Future[Outcome]]] = asyncio.Queue(MAX_WAITING)

    async def submit(self, request: Request) -> bytes:
        """Wait for a request's answer, or raise its error."""
        if self._waiting.full():
            message = "The server has too many requests waiting. Try again."
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, headers={"Retry-After": "1"})
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.put_nowait((request, future))
        outcome = await future
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def run(self) -> None:
        """Answer requests until cancelled."""
        with ThreadPoolExecutor(1, "model") as thread:
            while True:
                batch = [await self._waiting.get()]
                while len(batch) < MAX_BATCH and not self._waiting.empty():
                    batch.append(self._waiting.get_nowait())
                requests, futures = zip(*batch, strict=True)
                try:
                    outcomes = await asyncio.wrap_future(thread.submit(self._respond, requests))
                except Exception as error:  # a bug fails its batch, and the server goes on
                    outcomes = [error] * len(batch)
                for future, outcome in zip(futures, outcomes, strict=True):
                    if not future.cancelled():
                        future.set_result(outcome)
