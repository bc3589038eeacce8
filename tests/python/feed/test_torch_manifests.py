"""A saved manifest in a job of torch.distributed."""

import os
import time
from urllib.parse import urlsplit

import pytest
from support import plain_server, torchrun

pytest.importorskip("torch")

JOB = """
import os, sys, torch.distributed as dist, tensorwell as tw
work, rank = sys.argv[1], int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{work}/meeting", rank=rank, world_size=2)
options = {"device": "cpu", "cache_dir": f"{work}/host{rank}"}
if rank == 1:
    tw.Loader("s3://data/alone/", manifest="s3://data/alone.manifest", **options)
dist.barrier()
assert tw.Loader("s3://data/set/", manifest="s3://data/set.manifest", **options).samples == 2
dist.destroy_process_group()
"""


def test_one_rank_of_a_job_lists_for_all_hosts(store, tmp_path, monkeypatch, proxy):
    store.put({f"tw://data/{key}": b"" for key in ("set/a", "set/b", "alone/a")})
    with plain_server(store, monkeypatch):
        port = urlsplit(os.environ["AWS_ENDPOINT_URL"]).port

        def answer(request):
            time.sleep(0.5 * (request.query().get("prefix") == "set/"))
            return request.forward(port)

        log = proxy(answer=answer).log
        assert torchrun(JOB, 2, tmp_path) == 0
    assert sum("prefix=set" in path for _, path, *_ in log) == 1
