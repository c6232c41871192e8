"""Counts the arithmetic that torch really does, and the bytes that it really sends."""

import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
TILE = 2048


class Meter(TorchDispatchMode):
    """`flops` are those of dense and sparse products, and `sent` is what goes to other ranks by all_to_all.

    With `emulate`, dense bf16 products are computed in fp32, and `seconds` is their time. On a CPU with no
    bf16, that lets everything else in a bf16 step be measured.
    """

    def __init__(self, emulate=False, rank=0):
        super().__init__()
        self.emulate, self.rank = emulate, rank
        self.flops = self.sent = self.exchanges = self.seconds = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if op.overloadpacket in (aten.mm, aten.addmm):
            *bias, a, b = args
            self.flops += 2 * a.numel() * b.shape[1]
            if self.emulate and a.dtype == torch.bfloat16:
                return self._in_fp32(a, b, *bias, **kwargs)
        elif op.overloadpacket is aten._embedding_bag_forward_only:
            self.flops += 2 * len(args[1]) * args[0].shape[1]
        elif op.overloadpacket is torch.ops.c10d.alltoall_base_:
            _, rows, _, _, counts, *_ = args
            self.sent += (sum(counts) - counts[self.rank]) * rows[:1].nbytes
            self.exchanges += 1
        return op(*args, **kwargs)

    def _in_fp32(self, a, b, bias=0, out=None):
        """In tiles, so that it adds little to the peak memory."""
        out = a.new_empty(len(a), b.shape[1]) if out is None else out
        out.fill_(0)  # faulting in the result is not the product's time
        start = time.perf_counter()
        for rows, part in zip(a.split(TILE), out.split(TILE), strict=True):
            part.copy_(
                sum(x.float() @ y.float() for x, y in zip(rows.split(TILE, 1), b.split(TILE), strict=True))
            )
        if torch.is_tensor(bias):
            out.add_(bias)
        self.seconds += time.perf_counter() - start
        return out
