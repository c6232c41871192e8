"""What the benchmarks share: arguments, processes of their own, and tables."""

import argparse
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

CONFIGS = Path(__file__).parent.parent / "configs"
GOOD_DIST = [sys.executable, "-m", "good_dist"]


def parser_of(doc):
    return argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)


def torchrun(ranks):
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={ranks}", *loopback]


def apart(function, *args):
    """Call it in a new process, so that the peak memory and the allocator are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()


def cost(command, **variables):
    """The seconds that a command takes, and the peak GiB of its largest process."""
    start, environment = (
        time.perf_counter(),
        os.environ | {name: str(each) for name, each in variables.items()},
    )
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def print_header(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
