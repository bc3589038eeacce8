"""Fuzzes each parser until it has had so many seconds of CPU. `make fuzz` builds and runs it.

usage: run.py SECONDS [TARGET...]   What it learns, and any input that fails, stays in build/fuzz.
"""

import base64
import gzip
import io
import os
import re
import runpy
import shutil
import struct
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/python"))

from dataset_files import llmc_of, megatron_of, tar_of, zip_of  # noqa: E402
from image_files import encode, scene  # noqa: E402

BUILD = ROOT / "build/fuzz"
LOGS = runpy.run_path(ROOT / "tests/python/tool_logs.py")
RECORDS = (ROOT / "examples/fleet/simulated.jsonl").read_bytes().splitlines(keepends=True)
# Of an object of three bytes. Its checksum is zero, as the target makes every checksum.
OBJECT_RECORD = bytes.fromhex(
    "0cb08caf9f0f8001032efc43d739fa5fc73c78f6180000000000"
    "000000bed2a661bed37b5159a56aa04a020b14010000000000"
)
SIGNATURE = b"5" * 64
SCOPE = b"test/NOW/us-east-1/s3/aws4_request"


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, (version, 0))
    return file.getvalue()


def form_of(file):
    policy = b'{"expiration": "2999-01-01T00:00:00Z", "conditions": [{"bucket": "data"}, '
    policy += b'["starts-with", "$key", ""], ["content-length-range", 0, 99999]]}'
    parts = {b"key": b"${filename}", b"policy": base64.b64encode(policy), b"file": file, b"go": b""}
    part = b'--B\r\nContent-Disposition: form-data; name="%s"; filename="a"\r\n\r\n%s\r\n'
    return b"\7" + b"".join(part % each for each in parts.items()) + b"--B--\r\n"


LINES = (
    b'{"a": "\\ud83d\\ude00\\n", "b": [1, -2], "c": 0.5e1}\r\n\n'
    b'{"a": null, "b": [{"d": true}], "c": 18446744073709551615, "e": [NaN, 1.5]}\n'
)
MEMBERS = {"cat/0.jpg": b"image", "cat/0.cls": b"1", "dog/" * 30 + "1.seg.png": b"x" * 99}
LINK = tarfile.TarInfo("cat/2.jpg")
LINK.type, LINK.linkname = tarfile.LNKTYPE, "cat/0.jpg"
TURNED = b"Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6" + bytes(6)

SEEDS = {
    "jsonl": [LINES, gzip.compress(LINES) * 2, LINES.decode().encode("utf-16"), b'[{"a":"]"},{}]'],
    "csv": [b'Title\n\n,a,b\r\n0,"x ""y""\n",.5\r\n1,z,NA', b"a;b\nTRUE;-1,5\n"],
    "tar": [
        tar_of([*MEMBERS.items(), LINK], mode, format=form)[:6144]
        for mode in ("w", "w:gz")
        for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT)
    ],
    "zip": [zip_of(MEMBERS), zip_of({"a/0.jpg": b"0", "b\\1.jpg": b"1"}, 0)],
    "parquet": [b"\x49\x2c" + (b"\x19\x2c" + b"\x3c\x15\x0c\x46\x02\0\0" * 2 + b"\x26\x02\0") * 2],
    "manifest": [b"\x10\x01"],
    "objects": [b"\0\x10\x01", b"\1\x40\x02"],
    "megatron": [megatron_of([[1, 2], [], [3]])[1] + b"\6"],
    "tokens": [llmc_of([1, 2]), npy(np.ones((3, 2), ">i4", "F"), 1), npy(np.ones(3, "u2"), 1)],
    "prepared": [path.read_bytes() for path in (ROOT / "tests/stores/prepared-v1").iterdir()],
    "image": [
        b"\3" + encode(scene(0, 70, 41).convert(mode), kind, exif=TURNED)
        for kind, mode in [("JPEG", "RGB"), ("PNG", "RGBA"), ("PNG", "P"), ("WEBP", "RGB")]
    ]
    + [
        b"\1" + encode(scene(0, 70, 41), progressive=progressive, restart_marker_rows=rows)
        for progressive, rows in [(True, 0), (True, 1), (False, 1)]
    ],
    "bitstream": [
        b"\0\x0d\1\x64\0\x1f\xff\xe1\0\1\x67\1\0\1\x68\0\0\0\5\6\5\1a\x80\0\0\0\2\x65\x88",
        b"\1\x1e\1\1" + bytes(19) + b"\x0f\1\x21\0\1\0\2\x42\1\0\0\0\3\x26\1\xaf",
        b"\2\0\x82\x49\x83\x42\x40",
    ],
    "flac": [
        b"fLaC"
        + bytes.fromhex("800000220240024000008100008101f402f000000020")
        + bytes(16)
        + bytes.fromhex("fff86488001fb54e000015ae28cc37163ede3f3638152a53e62d1b9046b03f02896d3e26")
        + bytes.fromhex("21fabebf81287d5eb0f5eaa4fd7b9e28ca10b2b261cbf9527d18341789feeaad81b0355b")
        + bytes.fromhex("fca500003ff0fff3bff9fffea000e3cc59a92d491ba6c71145df404065a5440e512da1b5")
        + bytes.fromhex("be92492c28b2f734158f0231c8acb93b992cfaf22c")
    ],
    "chunked": [
        b"\x025\r\nhello\r\n0\r\nx-amz-checksum-crc32c:mnG7TA==\r\n\r\n",
        b"\x035;chunk-signature=%s\r\nhello\r\n0;chunk-signature=%s\r\n" % (SIGNATURE, SIGNATURE)
        + b"x-amz-trailer-signature:%s\r\n\r\n" % SIGNATURE,
    ],
    "signature": [
        b"/data/a%%20b\nhost:h\nx-amz-date:LATER\nx-amz-meta-a: b  c\n?a=b\nauthorization:"
        b"AWS4-HMAC-SHA256 Credential=%s, SignedHeaders=host;x-amz-date;x-amz-meta-a, Signature=%s"
        % (SCOPE, SIGNATURE),
        b"/data/a\nhost:h\ndate:Thu, 01 Jan 2026 00:00:00 GMT\n?X-Amz-Algorithm=AWS4-HMAC-SHA256\n"
        b"?X-Amz-Credential=%s\n?X-Amz-Date=LATER\n?X-Amz-Expires=600\n?X-Amz-SignedHeaders=host\n"
        b"?X-Amz-Signature=%s" % (SCOPE, SIGNATURE),
        b"/data/a\nx-amz-meta-a:b\n?acl=\n?AWSAccessKeyId=test\n?Expires=99999999999\n?Signature=AA==",
    ],
    "form": [form_of(b"bytes"), form_of(b"\r\n-" * 12000)],
    "settings": [
        b'{"Statement": [{"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": "s3:ListBucket"'
        b', "Resource": ["arn:aws:s3:::data"], "Condition": {"StringLike": {"s3:prefix": "a*"}}}]}',
        b"<CORSConfiguration><CORSRule><AllowedOrigin>a*</AllowedOrigin><AllowedMethod>GET"
        b"</AllowedMethod><MaxAgeSeconds>1</MaxAgeSeconds></CORSRule></CORSConfiguration>",
    ],
    "range": [
        b"bytes=0-9",
        b"bytes=-5",
        b'W/"00-2", *',
        b"Thu, 01 Jan 2026 00:00:00 GMT",
        SIGNATURE,
    ],
    "batch": [
        b'"a"\n{"key": "large", "range": "bytes=65000-", "etag": "*"}\r\n"none"\n"empty"',
        b"P\x01a\x01*\x00\x64\x05large\x01*\xff\xff\x03\x02",
    ],
    "segment": [],
    "lifecycle": [
        b"<LifecycleConfiguration><Rule><ID>a</ID><Status>Enabled</Status><Filter><And>"
        b"<Prefix>p</Prefix><Tag><Key>k</Key><Value>v</Value></Tag>"
        b"<ObjectSizeLessThan>9</ObjectSizeLessThan></And></Filter>"
        b"<Expiration><Date>2030-01-01T00:00:00Z</Date></Expiration></Rule>"
        b"<Rule><Prefix/><Status>Disabled</Status><NoncurrentVersionExpiration>"
        b"<NoncurrentDays>1</NoncurrentDays></NoncurrentVersionExpiration></Rule>"
        b"</LifecycleConfiguration>"
    ],
    "handover": [
        b"\1\x10%s\x18%s\x3c\4data\1a\x33%s\0%s"
        % (bytes(16), struct.pack("<IxxxxQq", 1, 262, 0), OBJECT_RECORD, bytes(4))
    ],
    "log": [path.read_bytes() for path in (ROOT / "tests/stores/shared-v1/log").iterdir()],
    "address": [
        b"datasets/org/name@refs/pr/7/data/a.parquet",
        b"s-{08..11}.tar",
        b'<https://user@host/a?b>; rel="next"',
        b'"api";r=0;t=55',
        b"model.fp16-00001-of-00002.safetensors",
    ],
    "safetensors": [
        b'{"__metadata__":{"a":"b"},"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},'
        b'"x":{"dtype":"F4","shape":[2],"data_offsets":[8,9]}}\x0012345678'
    ],
    "npy": [npy(np.zeros((2, 3), "f4"), 1), npy(np.zeros(1, ">i2"), 2), npy(np.array(True), 3)],
    "events": [
        b'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'
        * 3
        + b': comment\r\ndata: {"choices":[{"text":"\\u00e9","finish_reason":"length"}],\n'
        b'data: "usage":{"prompt_tokens":5,"completion_tokens":8}}\r\n\r\ndata: [DONE]\n\n',
        b'event: error\ndata: {"error":{"message":"no"}}\n\n',
    ],
    "records": [b"".join(RECORDS[:3]), RECORDS[-1]],
    "table": [
        b"Title\nuuid;provider;gpu_model;timestamp;fp16_tflops\n"
        + b"".join(
            b'g%d;p%d;"H100";2%d.12.2026;66%d,5\n' % (i // 2, i // 4, i, i) for i in range(8)
        ),
        b"\xef\xbb\xbfuuid,time,ttft (ms)\r\na,2026-01-02T03:04:05Z,1 234.5 ms\r\nb,1/13/26,n/a",
    ],
    "contract": [path.read_bytes() for path in sorted(ROOT.glob("examples/fleet/*.ini"))],
    "nccl": [(LOGS["nccl"]("ab", 380) + LOGS["nccl"]("ac", 9, 1)).encode()],
    "nvbandwidth": [LOGS["nvbandwidth"](gpus=2).encode()],
    "dcgm": [LOGS["dcgm"]("Fail\nGPU5: Fail").encode(), LOGS["dcgm_json"]().encode()],
    "nvidia_smi": [LOGS["nvidia_smi"](1, 2).encode()],
    "gpu_burn": [LOGS["gpu_burn"]("a", 1, 2).encode()],
    "superbench": [LOGS["superbench"]("a", 1, 3).encode()],
    "vllm": [LOGS["vllm_json"]().encode(), LOGS["vllm_table"]().encode()],
    "prices": [b"provider,gpu,price,currency\na,8x H100,$19.92/node/hr,USD\n"],
    "mooncake": [b'{"timestamp":1,"input_length":600,"output_length":2,"hash_ids":[0,1]}\n'],
}


def run_once(target, log, *words):
    """Returns its status, and its seconds of CPU."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as work:
        Path(work, "fleet").write_bytes(b"".join(RECORDS[::12]))
        command = [BUILD / "tests/fuzz/fuzz", f"-artifact_prefix={BUILD}/{target}-", "-timeout=60"]
        # zstd reserves a window of up to 2 GiB. The limit on memory that is used stays.
        command += ["-malloc_limit_mb=2100", "-print_final_stats=1", *words]
        process = subprocess.Popen(
            command, cwd=work, env=os.environ | {"FUZZ_TARGET": target}, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        if Path(work, "seed").exists():
            shutil.copy(Path(work, "seed"), BUILD / "corpus" / target)
    return status, usage.ru_utime + usage.ru_stime


def fuzz(target, seconds):
    corpus, path = BUILD / "corpus" / target, BUILD / f"{target}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]):
        (corpus / f"seed-{number}").write_bytes(seed)
    with path.open("w") as log:
        status, spent = run_once(target, log, "-runs=1")
        while status == 0 and spent < seconds:
            status, more = run_once(
                target, log, f"-max_total_time={seconds - spent + 5:.0f}", corpus
            )
            spent += more
    text = path.read_text(errors="replace")
    runs = sum(map(int, re.findall(r"number_of_executed_units: (\d+)", text)))
    edges = max(map(int, re.findall(r"cov: (\d+)", text)), default=0)
    verdict = f"FAILED: see {path}" if status else "clean"
    print(f"{target:<12}{spent:6.0f} s{runs:14,} inputs{edges:6} edges  {verdict}", flush=True)
    return status == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda name: fuzz(name, int(sys.argv[1])), sys.argv[2:] or SEEDS))
    sys.exit(not all(passed))
