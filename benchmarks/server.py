"""The server under a steady load: its latency for a product and for a cart, across a swap of the export.

    python benchmarks/server.py RUN [--rate 300] [--seconds 60] [--carts 0.1] [--popularity 1] [--live]

Requests arrive at random times, whether or not earlier ones were answered, and each is timed from when it was
due. The first is sent as soon as the server listens. Halfway through, the export is published again, and
the load goes on for further rounds of --seconds until the server has taken that up. Products are drawn by
their forecast sales to the power of --popularity. The server has --precompute, unless this has --live.
"""

import asyncio
import itertools
import re
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import aiohttp
import numpy as np
import psutil
import uvloop

from harness import GOOD_DIST, in_new_process, parser_of, print_header, print_row

CART_SIZE = 5


def export_twice(run, folder):
    """Write the exports `served` and `next`. Return the first target, and the products with their sales."""
    import good_dist
    from good_dist.serving.export import save_forecast

    forecast = good_dist.load(run)
    for name in ("served", "next"):
        save_forecast(forecast, folder / name)
    context = forecast.contexts[0]
    demand = forecast.targets[context].scorer.demand
    sales = demand.sales.double().cpu().numpy() if demand else np.ones(len(forecast.products))
    return context, forecast.products.table["item"].to_list(), sales


def draw_requests(args, context, items, sales, seed):
    """Return `(due, kind, arguments)` for each request, in order of time."""
    random = np.random.default_rng(seed)
    count = round(args.rate * args.seconds)
    weights = sales**args.popularity
    drawn = random.choice(len(items), (count, CART_SIZE), p=weights / weights.sum())
    times = np.sort(random.uniform(0, args.seconds, count))
    requests = []
    for due, node_ids, is_cart in zip(
        times - times[0], drawn, random.random(count) < args.carts, strict=True
    ):
        if is_cart:
            body = {"items": [items[node_id] for node_id in node_ids], "context": context}
            requests.append((due, "cart", {"method": "POST", "url": "/complete", "json": body}))
        else:
            query = {"item": items[node_ids[0]], "context": context}
            requests.append((due, "product", {"method": "GET", "url": "/recommend", "params": query}))
    return requests


async def send_round(url, requests, swap):
    """Return each request's seconds, or NaN if it failed, and the server's health after the last."""

    async def send(due, arguments):
        try:
            async with session.request(**arguments, raise_for_status=True) as response:
                await response.read()
        except (aiohttp.ClientError, TimeoutError):
            return np.nan
        return time.perf_counter() - start - due

    async def health():
        async with session.get("/health") as response:
            return await response.json()

    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
        start = time.perf_counter()
        tasks = []
        for number, (due, _, arguments) in enumerate(requests):
            await asyncio.sleep(start + due - time.perf_counter())
            tasks.append(asyncio.create_task(send(due, arguments)))
            if number == len(requests) // 2:
                swap()
        return np.array(await asyncio.gather(*tasks)), await health()


def apply_load(url, folder, draw):
    """Send rounds of requests until the swap is over. Return the kind and the seconds of each request."""
    from good_sharding.replacing import move_into_place

    started_at = datetime.now(UTC)
    swap = partial(move_into_place, folder / "next", folder / "served")
    kinds = []
    seconds = []
    for number in itertools.count():
        requests = draw(number)
        round_seconds, health = uvloop.run(send_round(url, requests, swap if number == 0 else lambda: None))
        kinds += [kind for _, kind, _ in requests]
        seconds += list(round_seconds)
        if health["status"] != "ok":
            sys.exit("The server could not load the new export.")
        if datetime.fromisoformat(health["loaded_at"]) > started_at:
            break
    return np.array(kinds), np.array(seconds)


def main():
    parser = parser_of(__doc__)
    parser.add_argument("run")
    parser.add_argument("--rate", type=float, default=300, help="requests a second")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--carts", type=float, default=0.1, help="their share of the requests")
    parser.add_argument("--popularity", type=float, default=1)
    parser.add_argument("--live", action="store_true")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        context, items, sales = in_new_process(export_twice, args.run, folder)
        command = [
            *GOOD_DIST,
            "serve",
            folder / "served",
            "--port=0",
            *([] if args.live else ["--precompute"]),
        ]
        launched = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = next(
                    match[0] for line in server.stderr if (match := re.search(r"http://[\d.:]+", line))
                )
                ready = time.perf_counter()
                process = psutil.Process(server.pid)
                process.cpu_percent()
                kinds, seconds = apply_load(url, folder, partial(draw_requests, args, context, items, sales))
                duration = time.perf_counter() - ready
                cores = process.cpu_percent() / 100
                memory = process.memory_info().rss
            finally:
                server.terminate()

    print(f"{len(items):,} products, {args.rate:g} requests a second for {duration:.0f} s.")
    print(f"The server started in {ready - launched:.0f} s.")
    print(f"It took {cores:.2f} cores and {memory / 2**30:.2f} GiB.")
    print_header("Request", "Sent", "Errors", "First", "Median", "99th percentile", "Slowest")
    for kind in np.unique(kinds)[::-1]:
        times = 1000 * seconds[kinds == kind]
        latencies = [f"{value:.0f} ms" for value in (times[0], *np.nanpercentile(times, [50, 99, 100]))]
        print_row(kind, f"{len(times):,}", np.isnan(times).sum(), *latencies)


if __name__ == "__main__":
    main()
