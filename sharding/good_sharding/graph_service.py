"""DistDGL's servers and client. Each rank starts the server of its own part, as a child that dies with it."""

import atexit
import io
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from good_sharding.dgl_compat import load_dgl, silenced
from good_sharding.dist_parts import GRAPH_NAME, DistParts, edge_type
from good_sharding.processes import die_with_parent

LOADING_SECONDS = 300  # for the servers to start and read their parts

Address = tuple[str, int]


class Edges(NamedTuple):
    src: NDArray[Any]
    dst: NDArray[Any]
    weights: NDArray[Any]


class _PlainData(pickle.Unpickler):
    """The allow-list: numbers, text, bytes and the built-in containers. No class or function is on it."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"A graph message may hold plain data only, not {module}.{name}.")


def load_rpc() -> ModuleType:
    dgl = load_dgl()
    rpc = dgl.distributed.rpc
    # It would unpickle whatever reaches its port, and end the process at a signal that asks for a save.
    rpc.pickle = SimpleNamespace(dumps=pickle.dumps, loads=lambda data: _PlainData(io.BytesIO(data)).load())
    rpc.register_sig_handler = lambda: None
    return dgl


class GraphClient:
    def __init__(self, parts: DistParts, graph: Any, watched: Callable[[], Any]) -> None:
        self.parts, self._graph, self._watched, self._dgl = parts, graph, watched, load_dgl()

    def sample(self, relations: Sequence[int], node_ids: NDArray[Any], fanout: int) -> list[Edges]:
        """For each relation, up to `fanout` edges into each node, in no order.

        A call goes through a node's edges of all types, so it pays to ask for several at once.
        """
        dgl, parts, sampled = self._dgl, self.parts, None
        if len(node_ids):  # DGL fails on none
            seeds = dgl.backend.zerocopy_from_numpy(parts.numbers[node_ids])
            fanouts = dict.fromkeys(self._graph.canonical_etypes, 0) | dict.fromkeys(
                map(edge_type, relations), fanout
            )
            with self._watched():
                sampled = dgl.distributed.sample_etype_neighbors(self._graph, seeds, fanouts)

        def edges(relation: int) -> Edges:
            src = dst = edge_ids = np.empty(0, np.int64)
            if sampled is not None and edge_type(relation) in sampled.canonical_etypes:  # not if it has none
                src, dst = (end.numpy() for end in sampled.edges(etype=edge_type(relation)))
                edge_ids = sampled.edges[edge_type(relation)].data[dgl.EID].numpy()
            return Edges(parts.node_ids[src], parts.node_ids[dst], parts.array("weights", relation)[edge_ids])

        return list(map(edges, relations))


@contextmanager
def graph_service(
    parts: DistParts,
    rank: int,
    host: str,
    gather: Callable[[Address], list[Address]],
    timeout: float,
    abort: Callable[[str], None],
) -> Iterator[GraphClient]:
    """Serve this rank's part on `host`, and connect to all parts. `gather` gives every rank's address.

    DGL waits for ever for a server that is gone, so another thread calls `abort`, which must end the process.
    """

    @contextmanager
    def watched(seconds: float = timeout) -> Iterator[None]:
        timer = threading.Timer(seconds, abort, [f"no answer in {seconds:g} s"])
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    dgl, leaving = load_rpc(), threading.Event()
    with ExitStack() as stack:
        addresses = gather(stack.enter_context(_reserved_port(host)))
        listed = Path(stack.enter_context(tempfile.TemporaryDirectory()), "addresses")
        listed.write_text("".join(f"{ip} {port}\n" for ip, port in addresses))
        command = [
            sys.executable,
            "-m",
            __name__,
            str(rank),
            str(listed),
            str(len(addresses)),
            str(parts.config),
        ]
        server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(server.kill)
        stack.callback(leaving.set)

        def watch_server() -> None:
            status = server.wait()
            if not leaving.is_set():
                abort(f"the server of rank {rank} ended with status {status}")

        threading.Thread(target=watch_server, daemon=True).start()
        own = stack.enter_context(_reserved_port(host))
        with watched(timeout + LOADING_SECONDS):
            graph = _connect(dgl, parts, rank, listed, own)
        yield GraphClient(parts, graph, watched)
        leaving.set()
        with watched(), silenced():
            dgl.distributed.exit_client()


@contextmanager
def _reserved_port(host: str) -> Iterator[Address]:
    """Bound but not listening: no other job is given this port, yet DGL can listen on it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, 0))
        yield holder.getsockname()


def _connect(dgl: ModuleType, parts: DistParts, rank: int, addresses: Path, own: Address) -> Any:
    distributed = dgl.distributed
    os.environ["DGL_DIST_MODE"] = "distributed"
    # To find a port for the answers, it would listen on every interface.
    distributed.rpc_client.get_local_usable_addr = lambda _: f"{own[0]}:{own[1]}"
    distributed.rpc_client.get_local_machine_id = lambda _: rank  # it assumes one part for each host
    with silenced():
        distributed.initialize(str(addresses))
        atexit.unregister(distributed.exit_client)  # its barrier would hang a job that has failed
        return distributed.DistGraph(GRAPH_NAME, distributed.load_partition_book(str(parts.config), rank)[0])


def _serve(rank: str, addresses: str, ranks: str, config: str) -> None:
    die_with_parent()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the ranks need it to finish their step
    # With shared memory, ranks on one host would attach to each other's parts.
    server = load_rpc().distributed.DistGraphServer(
        int(rank), addresses, 1, int(ranks), config, disable_shared_mem=True, graph_format=["csc"]
    )
    with silenced():
        server.start()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
