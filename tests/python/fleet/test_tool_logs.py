"""The output of other tools: their figures, and that no broken log is a pass."""

import json

import pytest
import tool_logs as logs
from fleets import report, run, warnings, write

WHOLE = {
    "nccl_pair_gb_per_s": (logs.nccl(["n1", "n2"], 380.5), 380.5),
    "nccl_host_gb_per_s": (logs.nccl(["n1"], 470), 470),
    "device_to_device_memcpy_read_ce_gb_per_s": (logs.nvbandwidth((0, 1), 2), 90.5),
    "dcgm_tests_passed": (logs.dcgm(), 2),
    "gpu_burn_gflops": (logs.gpu_burn("n1"), 50000),
    "power.draw": (logs.nvidia_smi(), 70.5),
    "gemm-flops/fp16_flops": (logs.superbench("n1"), 600000),
    "goodput_tokens_per_s": (logs.vllm_json(), 600),
    "output_tokens_per_s": (logs.vllm_table(), 800.5),
}


def accept(folder, metric, *paths, **options):
    contract = write(folder / "c.ini", f"[floors]\n{metric}.min = 1\n")
    return run("accept", contract, *paths, **options)


@pytest.mark.parametrize("metric", WHOLE)
def test_a_log_gives_its_figure_however_it_arrives(tmp_path, metric):
    text, value = WHOLE[metric]
    windows = write(tmp_path / "n1.log", "\ufeff" + text.replace("\n", "\r\n"))
    for result in report(windows), report("-", input=text):
        assert [group["min"] for group in result["groups"] if group["metric"] == metric] == [value]
        assert result["hosts"] == []
    accept(tmp_path, metric, windows)


@pytest.mark.parametrize("metric", sorted(set(WHOLE) - {"power.draw"}))
def test_a_log_that_is_cut_off_is_named_and_no_pass(tmp_path, metric):
    text = WHOLE[metric][0]
    whole = write(tmp_path / "n0.log", text.replace("n1", "n3").replace("n2", "n4"))
    for size in 0, len(text) * 2 // 3, len(text) - 55:
        done = accept(tmp_path, metric, whole, write(tmp_path / "n1.log", text[:size]), status=None)
        assert done.returncode in (2, 3) and "n1.log, line" in done.stderr, size


@pytest.mark.parametrize(
    "text",
    [
        logs.nccl(["a"], 1).replace("(GB/s)", "(Gb/s)"),
        logs.nccl(["a"], 1).replace("busbw", "linkbw"),
        logs.nvbandwidth().replace("GB/s", "MB/s"),
        logs.dcgm("Degraded - All"),
        logs.dcgm_json("Degraded"),
        logs.gpu_burn("a").replace("Gflop", "Tflop"),
        logs.vllm_table().replace("TTFT (ms)", "TTFT (s)"),
        logs.nvidia_smi().replace("70.5 W", "70500 mW", 1),
    ],
    ids=range(8),
)
def test_other_units_and_unknown_words_are_refused_by_line(tmp_path, text):
    assert "a.log, line " in run("fleet", write(tmp_path / "a.log", text), status=2).stderr


def test_dcgm_names_the_test_and_the_gpu(tmp_path):
    (tmp_path / "n7").mkdir()
    forms = (
        logs.dcgm_json("Fail"),
        logs.dcgm("Fail\nGPU0: Pass\nGPU5: Fail"),
        logs.dcgm("Fail - GPU: 5"),
    )
    for text in forms:
        (host,) = report(write(tmp_path / "n7/dcgmi-diag.txt", text))["hosts"]
        assert (host["host"], host["action"]) == ("n7", "replace")
        assert "emory, GPU" in host["reasons"][0] and "5)" in host["reasons"][0]


def test_one_round_of_pairs_cannot_tell_which_host_is_slow(tmp_path):
    contract = write(tmp_path / "c.ini", "[floors]\nnccl_pair_gb_per_s.min = 300\n")

    def named(*tests):
        path = write(tmp_path / "nccl.log", "".join(logs.nccl(list(h), rate) for h, rate in tests))
        hosts = json.loads(run("accept", contract, path, "--json", status=1).stdout)["hosts"]
        return {host["host"]: host["action"] for host in hosts}

    assert named(("ab", 100), ("cd", 380)) == {"a": "retest", "b": "retest"}
    assert named(("ab", 100), ("cd", 380), ("ac", 380), ("bd", 100)) == {"b": "replace"}
    bad_cable = ("ab", 100), ("cd", 380), ("ac", 380), ("bd", 380)
    assert named(*bad_cable) == {"a": "retest", "b": "retest"}


def test_a_folder_may_hold_other_files(tmp_path):
    write(tmp_path / "n1.dcgm.log", logs.dcgm())
    write(tmp_path / "prices.csv", "provider,price\n")
    write(tmp_path / "n2.dcgm.log", "Error: unable to connect to the host engine\n")
    assert warnings(report(tmp_path)) == {"passed_over": 1, "unknown_log": 1}
    accept(tmp_path, "dcgm_tests_passed", tmp_path, status=3)


def test_a_gpu_that_nvidia_smi_cannot_reach(tmp_path):
    lost = "Unable to determine the device handle for GPU0000:18:00.0: Unknown Error\n"
    (host,) = report(write(tmp_path / "n1.csv", logs.nvidia_smi(gpus=7) + lost))["hosts"]
    assert (host["host"], host["action"]) == ("n1", "replace")
