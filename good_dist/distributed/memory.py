"""Tunes the C allocator for training, and measures the ranks' peak memory."""

import ctypes
import platform
import resource
import sys

import torch

from good_dist.distributed.world import World

# Parameters of `mallopt`, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def keep_freed_memory() -> None:
    """Have the C allocator keep blocks of up to 16 MiB for the next step.

    On a CPU, faulting them in again takes over a third of a small step.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**24)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)


def release_freed_memory() -> None:
    """Hand back what the C allocator has kept, before a stage whose tensors are too large to reuse it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def peak_gib(world: World) -> float:
    """The most GiB of memory that any rank has used so far, on its GPU if it has one. Every rank calls it."""
    if world.device.type == "cuda":
        peak_bytes = torch.cuda.max_memory_allocated(world.device)
    else:
        bytes_per_unit = 1 if sys.platform == "darwin" else 1024
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    return world.all_gather(torch.tensor([peak_bytes], device=world.device)).max().item() / 2**30
