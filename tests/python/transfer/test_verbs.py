"""The path `rdma` over real verbs, with Soft-RoCE. `make test-verbs` runs it."""

import json

from support import ROOT
from verbs_guest import ADDRESS, run_in_guest

GUEST = f"""
import json, os, subprocess, sys
sys.path.insert(0, "{ROOT}/tests/python")
import numpy as np, tensorwell as tw
from support import Store, s3_epoch, varied_files

os.environ |= dict.fromkeys(["TENSORWELL_ACCESS_KEY", "AWS_ACCESS_KEY_ID"], "test")
os.environ |= dict.fromkeys(["TENSORWELL_SECRET_KEY", "AWS_SECRET_ACCESS_KEY"], "a test's secret")
os.environ |= dict(AWS_EC2_METADATA_DISABLED="true", TENSORWELL_S3_TIMEOUT="120", UCX_TLS="ib")
os.environ["AWS_ENDPOINT_URL"] = "http://{ADDRESS}:9000"
store, files = Store("store"), varied_files(100)
store.put({{"tw://data/set/" + key: data for key, data in files.items()}})
command = store.command("serve", "--rdma", "--listen", "{ADDRESS}:9000", "--timeout", "300")
with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
    try:
        print(server.stdout.readline())
        epoch = s3_epoch("s3://data/set/", files, path="rdma", memory_budget=2**24)
        tensors, saved, loaded = dict(w=np.random.default_rng(0).random(2_200_000)), {{}}, {{}}
        tw.save(tensors, "s3://data/m", path="rdma", stats=saved)
        back = tw.load("s3://data/m", "cpu", framework="numpy", path="rdma", stats=loaded)
        assert np.array_equal(back["w"], tensors["w"])
        doctor = store.json("doctor", "s3://data/set/", "--device", "cpu")["records"][0]["details"]
    finally:
        server.terminate()
packets = open("/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts").read()
print("RESULT", json.dumps([epoch, saved, loaded, doctor, int(packets), server.returncode]))
"""


def test_reads_and_writes_over_soft_roce(tmp_path):
    output = run_in_guest(GUEST, tmp_path)
    assert "RESULT" in output, output
    print(output)
    *transfers, doctor, packets, status = json.loads(output.split("RESULT")[1].splitlines()[0])
    for stats in transfers:
        assert [name for name, size in stats["paths"].items() if size] == ["rdma"]
        assert stats["ucx"]["transport"] == doctor["ucx_transport"] == "rc_verbs/rxe0:1"
    # A packet holds 1,024 bytes.
    assert packets >= sum(stats["paths"]["rdma"] for stats in transfers) / 1024
    assert (doctor["checks"][0]["level"], status) == ("blocks", 0)
