"""The server's routes, and the process that serves them."""

import asyncio
import gc
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import torch
import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse, Response
from fastapi.security import HTTPBearer
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from good_dist.serving.forecast import Forecast
from good_dist.serving.server import schemas
from good_dist.serving.server.access import AccessMiddleware, check_token
from good_dist.serving.server.batching import Batcher
from good_dist.serving.server.reloading import Reloader
from good_sharding.errors import UserError

THREADS = 2  # that ask the model
JSON = "application/json"
BACKLOG = 2048  # connections that the system holds until they are accepted


def run_server(
    path: Path,
    rules_file: Path | None,
    precomputes: bool,
    host: str,
    port: int,
    token: str | None,
    on_ready: Callable[[Forecast, str], None],
) -> None:
    """Serve a run or an export until SIGTERM or Ctrl-C. `on_ready` is told the forecast and the URL."""
    check_token(host, token)
    gc.freeze()  # or each full collection would stop all requests, to go through what was imported
    reloader = Reloader(path, rules_file, precomputes)
    torch.set_num_threads(max(torch.get_num_threads() // THREADS, 1))
    config = uvicorn.Config(make_app(reloader, token), access_log=False, server_header=False, backlog=BACKLOG)
    config.load()
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET, backlog=BACKLOG
        )
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error}. Give another --host or --port.") from None
    with listener:
        on_ready(
            reloader.responder.forecast,
            f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}",
        )
        uvicorn.Server(config).run([listener])


def make_app(reloader: Reloader, token: str | None) -> FastAPI:
    """The application that answers from whichever version the reloader has."""
    # Carts and pairs take longer, so they have a thread of their own, where they hold up no product's list.
    products, others = (
        Batcher(lambda requests: reloader.responder.respond(requests)) for _ in range(THREADS)
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        tasks = [asyncio.create_task(worker.run()) for worker in (products, others, reloader)]
        yield
        for task in tasks:
            task.cancel()

    app = FastAPI(title="good-dist", version=version("good-dist"), lifespan=lifespan, redoc_url=None)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=schemas.MAX_BODY_BYTES)
    app.add_middleware(AccessMiddleware, token=token)
    app.exception_handler(RequestValidationError)(_explain_invalid_request)
    # The middleware checks the token. This only gives the OpenAPI page its field for one.
    app.include_router(
        _routes(reloader, products, others),
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],
    )

    @app.get("/health")
    async def health() -> schemas.Health:
        """Say what is being served. It needs no token."""
        responder = reloader.responder
        return schemas.Health(
            status="stale" if reloader.is_stale else "ok",
            forecast=responder.dates,
            loaded_at=responder.loaded_at,
            products=len(responder.forecast.products),
            contexts=len(responder.forecast.targets),
        )

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")

    return app


def _routes(reloader: Reloader, products: Batcher, others: Batcher) -> APIRouter:
    router = APIRouter()

    @router.get("/recommend", response_model=schemas.ListAnswer)
    async def recommend(request: Annotated[schemas.RecommendRequest, Query()]) -> Response:
        """List a product's best partners."""
        cache = reloader.responder.cache  # taken first, so that an old answer never enters a new cache
        cache[request] = answer = cache.get(request) or await products.submit(request)
        return Response(answer, media_type=JSON)

    @router.post("/complete", response_model=schemas.ListAnswer)
    async def complete(request: schemas.CompleteRequest) -> Response:
        """List what to add to a cart. A score is the chance to be added next."""
        return Response(await others.submit(request), media_type=JSON)

    @router.post("/score", response_model=schemas.ScoreAnswer)
    async def score(request: schemas.ScoreRequest) -> Response:
        """Give each pair's chance to be bought together at least once in the season."""
        return Response(await others.submit(request), media_type=JSON)

    return router


async def _explain_invalid_request(_: Request, error: RequestValidationError) -> JSONResponse:
    """One sentence on the first fault, like every other error. FastAPI's own would repeat the whole input."""
    fault = error.errors()[0]
    part, *steps = fault["loc"]
    if fault["type"] == "json_invalid" or isinstance(fault["input"], bytes):
        detail = "The body must be JSON, sent with the header Content-Type: application/json."
    else:
        detail = f"{'.'.join(map(str, steps)) or part}: {fault['msg']}. See /docs."
    return JSONResponse({"detail": detail}, HTTPStatus.UNPROCESSABLE_ENTITY)
