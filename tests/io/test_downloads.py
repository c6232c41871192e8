"""A URL is downloaded once for a job, through the user's proxy, and a failure says why."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from good_dist.io import downloads
from good_sharding.errors import UserError
from helpers import dataset_of, job_of, shop_log

LOG = shop_log(baskets=8).write_csv().encode()


class Shop(BaseHTTPRequestHandler):
    """Serves the log, or fails in the way that the path names."""

    def do_GET(self):
        self.server.paths.append(self.path)
        if self.path == "/silent.csv":
            self.server.released.wait()
            return
        self.send_response(403 if self.path == "/private.csv" else 200)
        self.send_header("Content-Length", str(len(LOG)))
        self.end_headers()
        self.wfile.write(LOG[:100] if self.path == "/cut.csv" else LOG)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with ThreadingHTTPServer(("127.0.0.1", 0), Shop) as server:
        server.paths = []
        server.released = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def test_each_job_downloads_once(server):
    for jobs in (1, 2):
        job_of(f"data.source={server.url}/log.csv", "task.targets=north")
        assert len(server.paths) == jobs


def test_the_ranks_of_a_job_share_one_download(server):
    command = [sys.executable, "-m", "good_dist", "prepare", f"data.source={server.url}/log.csv"]
    ranks = [subprocess.Popen(command, env=os.environ | {"RANK": str(rank)}) for rank in range(3)]
    assert [rank.wait() for rank in ranks] == [0, 0, 0]
    assert server.paths == ["/log.csv"]


def test_the_proxy_in_the_environment_is_used(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    dataset_of(f"{server.url}/log.csv")
    assert server.paths == [f"{server.url}/log.csv"]  # only a proxy is asked for the whole URL


@pytest.mark.parametrize(
    ("name", "cause"), [("private", "403.*Forbidden"), ("cut", "not completed"), ("silent", "Timeout")]
)
def test_a_failure_says_why(server, monkeypatch, name, cause):
    if name == "silent":
        monkeypatch.setattr(downloads, "SILENCE_SECONDS", 0.2)
    with pytest.raises(UserError, match=f"{name}.csv cannot be read: .*{cause}"):
        dataset_of(f"{server.url}/{name}.csv")
