"""`good-dist doctor`, which checks an installation and a cluster before a job is trusted to them.

It says what it is about to try before it tries it, so that the output shows where a hang is.
"""

import os
import platform
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout
from rich.console import Console
from scipy.sparse import csr_array

from good_dist.config.locations import cache_folder
from good_dist.datasets.journey import journey_files
from good_dist.distributed.rendezvous import join_world, local_address
from good_dist.distributed.world import World
from good_dist.distributed.zero import load_deepspeed
from good_dist.nn.devices import has_bf16
from good_dist.reporting.console import make_console, print_table
from good_sharding.errors import UserError
from good_sharding.partition import run_metis

PACKAGES = ["good-dist", "torch", "numpy", "polars", "zarr", "dgl", "deepspeed"]
MESSAGE_BYTES = {"1 KiB": 2**10, "16 MiB": 2**24}  # the small one shows latency, and the large one bandwidth
TIMED_REPEATS = 5  # of each collective, after one that warms it up


def run_doctor(timeout: float) -> None:
    """Print the versions, the optional components and each rank's device, then test what ranks share.

    Every rank calls it, and waits up to `timeout` seconds for the others.
    """
    console = make_console()
    _print_versions(console)
    results = [(name, _run_check(check)) for name, check in CHECKS.items()]
    print_table(console, "Checks", ["part", "result"], results, text_columns=(0, 1))
    console.print()

    _print_from_rank(f"is waiting for the others at {local_address()}.")
    with join_world(timeout) as world:
        _print_from_rank(f"has {_describe_device(world.device)}.")
        if world.size > 1:
            _examine_cluster(console, world)


def _print_versions(console: Console) -> None:
    versions = [("Python", platform.python_version())]
    versions += [(package, _installed_version(package)) for package in PACKAGES]
    versions.append(("CUDA", torch.version.cuda or "none"))
    print_table(console, "Versions", ["package", "version"], versions, text_columns=(0, 1))


def _installed_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _partition_a_graph() -> None:
    complete_graph = csr_array(1 - np.eye(8))
    run_metis(complete_graph, complete_graph.sum(axis=1), 2)


def _lock_a_file_in_the_cache() -> None:
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder, FileLock(Path(folder, "lock")):
        pass


# Each check fails by raising a `UserError` or an `OSError`.
CHECKS: dict[str, Callable[[], object]] = {
    "DGL's METIS": _partition_a_graph,
    "DeepSpeed": load_deepspeed,
    "The Complete Journey": journey_files,
    "Locks in the cache folder": _lock_a_file_in_the_cache,
}


def _run_check(check: Callable[[], object]) -> str:
    try:
        check()
    except (UserError, OSError) as error:
        return str(error)
    return "works"


def _print_from_rank(predicate: str) -> None:
    """Print a sentence about this rank. It is a single write, so that the lines of several do not mix."""
    print(f"Rank {os.environ.get('RANK', 0)} on {socket.gethostname()} {predicate}\n", end="", flush=True)


def _describe_device(device: torch.device) -> str:
    """Such as `cpu (4 threads), without bf16`."""
    is_gpu = device.type == "cuda"
    hardware = torch.cuda.get_device_name(device) if is_gpu else f"{torch.get_num_threads()} threads"
    precision = "with bf16" if has_bf16(device) else "without bf16"
    return f"{device} ({hardware}), {precision}"


def _examine_cluster(console: Console, world: World) -> None:
    """Time the collectives, and refuse ranks that do not share the cache folder and its locks."""
    sharing = _count_ranks_sharing_locks(world)
    timings = [[name, *_time_collectives(world, size)] for name, size in MESSAGE_BYTES.items()]
    print_table(console, f"{world.size} ranks", ["per rank", "all-reduce", "all-to-all"], timings)
    finding = f"{sharing} of the {world.size} ranks share {cache_folder()} and its locks."
    if sharing < world.size:
        raise UserError(f"Only {finding} Set GOOD_DIST_CACHE to a folder that all do.")
    console.print(f"\n{finding}")


def _count_ranks_sharing_locks(world: World) -> int:
    """Count the main rank, and the ranks that its lock in the cache folder keeps out."""
    lock = FileLock(cache_folder() / f".doctor-{world.broadcast(time.time_ns())}")
    with lock if world.is_main else nullcontext():
        world.barrier()
        try:
            with lock.acquire(blocking=False):
                is_sharing = world.is_main  # which may take its own lock again
        except Timeout:
            is_sharing = True
        count = int(world.all_reduce(torch.tensor(int(is_sharing), device=world.device)))
    Path(lock.lock_file).unlink(missing_ok=True)
    return count


def _time_collectives(world: World, message_bytes: int) -> tuple[str, str]:
    """Return the times of an all-reduce and of an all-to-all in which each rank has this many bytes."""
    floats_per_rank = message_bytes // torch.float32.itemsize // world.size
    split_sizes = [floats_per_rank] * world.size
    message = torch.zeros(sum(split_sizes), device=world.device)
    all_reduce = _median_time(world, lambda: world.all_reduce_in_place(message))
    all_to_all = _median_time(world, lambda: world.all_to_all(message, split_sizes, split_sizes))
    return all_reduce, all_to_all


def _median_time(world: World, collective: Callable[[], object]) -> str:
    seconds = []
    for _ in range(1 + TIMED_REPEATS):
        world.barrier()
        start = time.perf_counter()
        collective()
        world.barrier()  # which also waits for a GPU
        seconds.append(time.perf_counter() - start)
    return f"{statistics.median(seconds[1:]) * 1000:.2f} ms"
