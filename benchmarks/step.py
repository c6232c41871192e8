"""Times one training step, sampling and gathering included, beside the same model on DGL.

    python benchmarks/step.py [--steps 5] [--config configs/paper_st.yaml] [key=value ...]

Both run in bf16 where the CPU has it. Each has a process of its own, so that its peak memory is its own.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from good_dist.config import load_config
from good_dist.data.job import prepare_job
from good_dist.parallel.batches import Batches
from good_dist.parallel.engine import DdpEngine
from good_dist.parallel.hardware import compute_dtype
from good_dist.parallel.memory import keep_freed_memory
from good_dist.parallel.worker import Worker
from good_dist.parallel.world import World

CPU = torch.device("cpu")
PAPER_ST = Path(__file__).parent.parent / "configs" / "paper_st.yaml"


def ours(job):
    worker = Worker(job, World(CPU))
    batches, engine, steps = Batches(worker), DdpEngine(worker), itertools.count(1)
    return lambda: engine.step(batches.of_step(next(steps)), job.config.train.learning_rate)[0]["loss"]


def peer(job):
    from dgl_peer import Trainer

    return Trainer(job, Worker(job, World(CPU)).inputs.features[0].vectors).step


# good-dist tunes the memory allocator for itself. A DGL user could do the same, so DGL runs both ways.
CONTESTANTS = {
    "good-dist": (ours, True),
    "DGL": (peer, False),
    "DGL, tuned allocator": (peer, True),
}


def measure(contestant, tuned, config, steps):
    """The seconds of each step after a warm-up step, the last loss, and the peak memory in GiB."""
    if tuned:
        keep_freed_memory()
    step, seconds = contestant(prepare_job(config)), []
    for _ in range(steps + 1):
        start = time.perf_counter()
        loss = step()
        seconds.append(time.perf_counter() - start)
    return seconds[1:], loss, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--config", default=PAPER_ST)
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    config = load_config(args.config, args.overrides)
    if prepare_job(config).features == {}:
        parser.error("the DGL model needs node features")

    precision = str(compute_dtype(config.train.precision, CPU))
    print(f"{precision:22}{'median s':>10}{'range':>16}{'loss':>8}{'peak GiB':>10}{'time ratio':>12}")
    medians = []
    for name, (contestant, tuned) in CONTESTANTS.items():
        os.environ["THP_MEM_ALLOC_ENABLE"] = str(int(tuned))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, loss, peak = process.submit(measure, contestant, tuned, config, args.steps).result()
        medians.append(statistics.median(seconds))
        spread, ratio = f"{min(seconds):.2f} to {max(seconds):.2f}", medians[-1] / medians[0]
        print(
            f"{name:22}{medians[-1]:10.2f}{spread:>16}{loss:8.3f}{peak:10.1f}{ratio:12.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
