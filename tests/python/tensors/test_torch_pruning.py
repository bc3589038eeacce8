"""`keep=` removes only what its own run has superseded, and no clock changes the order."""

import json
import os
import re
import shutil
import time

import pytest
from support import ROOT

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")
checkpoint = pytest.importorskip("tensorwell.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")

from tensorwell.checkpoint import _commit, _folder, _lineage  # noqa: E402

YEAR_NS = 365 * 86400 * 10**9


class Process:
    """Stands for a process of its own: it has its own memory of saves, and its own clock."""

    def __init__(self, root, keep=1, skew_ns=0):
        self.root, self.keep, self.skew_ns, self.memory = root, keep, skew_ns, {}
        for module, names in (
            (_lineage, ["_handled", "_seen_ns"]),
            (_commit, ["_begun", "_first_commit_ns", "_warned"]),
        ):
            for name in names:
                self.memory[module, name] = getattr(module, name).copy()
                self.memory[module, name].clear()

    def call(self, function, *arguments, **options):
        with pytest.MonkeyPatch.context() as patch:
            for (module, name), value in self.memory.items():
                patch.setattr(module, name, value)
            patch.setattr(time, "time_ns", lambda now=time.time_ns: now() + self.skew_ns)
            return function(*arguments, **options)

    def save(self, *names, writer=checkpoint.Writer):
        for name in names:
            to = writer(f"{self.root}/{name}", keep=self.keep)
            self.call(dcp.save, {"w": torch.ones(4)}, storage_writer=to)
        return kept(self.root)

    def load(self, name):
        reader = checkpoint.Reader(f"{self.root}/{name}")
        self.call(dcp.load, {"w": torch.ones(4)}, storage_reader=reader)
        return self

    def leave_unfinished(self, name):
        class Failing(checkpoint.Writer):
            def finish(self, metadata, results):
                raise OSError

        with pytest.raises(dcp.CheckpointException):
            self.save(name, writer=Failing)


def kept(root):
    return [url.rpartition("/")[2] for url in checkpoint.complete(root)]


def warnings(caplog):
    return [record.message for record in caplog.records if record.name == "tensorwell"]


def write_without_lineage(root, *names, skew_ns=0):
    """As release 0.1.0 does."""
    for name in names:
        Process(root, None).save(name)
        index = root / name / _folder.INDEX
        content = json.loads(index.read_text())
        del content["metadata"]["lineage"]
        content["metadata"]["saved_ns"] = time.time_ns() + skew_ns
        index.write_text(json.dumps(content))


PLAIN_RUNS = [
    "step-9 step-10 step-11",
    "9 10 11",
    "checkpoint-500 checkpoint-1000 checkpoint-1500",
    "model_9 model_10 model_11",
    "iter_0009 iter_0010 iter_0011",
    "globalStep9 globalStep10 globalStep11",
    "900steps 1000steps 1100steps",
    "epoch3-step100 epoch4-step200 epoch4-step300",
    "epoch=3-step=100 epoch=4-step=0 epoch=4-step=50",
    "step100-epoch3 step50-epoch4 step100-epoch4",
    "epoch1-batch100 epoch1-batch200 epoch2-batch100",
    "llama3-8b-lr1e-4-seed1-9 llama3-8b-lr1e-4-seed1-10 llama3-8b-lr1e-4-seed1-11",
    "step1-val_loss=0.93 step2-val_loss=1.20 step3-val_loss=0.4",
    "reward-3.5-step1 reward0.5-step2 reward1.5-step3",
    "step1-2026-01-31 step2-2026-02-01 step3-2026-02-02",
    "step1_20260131-235959 step2_20260201-000500 step3_20260201-001000",
    "ckpt-2026-01-31T23:59:59 ckpt-2026-02-01T00:05:00 ckpt-2026-02-01T00:10:00",
]
# The names alone do not show that these are of one run.
UNSURE_RUNS = [
    "2026-01-31-step1 2026-02-01-step2 2026-02-02-step3",
    "20260131-2359-step1 20260201-0005-step2 20260201-0010-step3",
    "weights.01-0.93 weights.02-0.55 weights.03-0.61",
    "step1-tokens4096 step2-tokens8192 step3-tokens12288",
    "llama-100 llama-200 llama-300",
]


@pytest.mark.parametrize("names", PLAIN_RUNS + UNSURE_RUNS)
def test_a_run_prunes_itself_and_goes_on_in_a_new_process(tmp_path, caplog, names):
    first, second, third = names.split()
    assert Process(tmp_path).save(first, second) == [second]
    assert Process(tmp_path).save(third) == [third]
    assert [path.name for path in tmp_path.iterdir()] == [third] and not warnings(caplog)


@pytest.mark.parametrize("names", PLAIN_RUNS)
def test_checkpoints_without_lineage_are_pruned_where_names_leave_no_doubt(tmp_path, names):
    first, second, third = names.split()
    write_without_lineage(tmp_path, first, second)
    assert Process(tmp_path, keep=2).save(third) == [second, third]


@pytest.mark.parametrize("names", UNSURE_RUNS)
@pytest.mark.parametrize("lineage", [True, False])
def test_in_doubt_only_a_load_shows_that_a_run_goes_on(tmp_path, names, lineage):
    first, second, _ = names.split()
    for root in tmp_path / "loads", tmp_path / "other":
        Process(root).save(first) if lineage else write_without_lineage(root, first)
    assert Process(tmp_path / "loads").load(first).save(second) == [second]
    assert Process(tmp_path / "other").save(second) == [first, second]


@pytest.mark.parametrize(
    "patterns",
    [
        "seed1-step{} seed2-step{}",
        "step{}-seed1 step{}-seed2",
        "lr0.1-step{} lr0.01-step{}",
        "step{}-lr1e-4 step{}-lr3e-4",
        "step{}-dropout0.1 step{}-dropout0.2",
        "run1-{} run2-{}",
        "1-epoch{} 2-epoch{}",
        "llama-7b-{} llama-13b-{}",
        "rho5-step{} rho6-step{}",
        "epochs10-step{} epochs20-step{}",
        "seed1-step{}-loss0.{} seed2-step{}-loss0.{}",
    ],
)
@pytest.mark.parametrize("processes", [1, 2])
def test_runs_in_one_folder_keep_their_own(tmp_path, patterns, processes):
    one = Process(tmp_path)
    runs = list(
        zip([one, one if processes == 1 else Process(tmp_path)], patterns.split(), strict=True)
    )
    last = {}
    for step in range(1, 7):
        process, pattern = runs[step % 2]
        last[pattern] = pattern.format(step, step)
        assert set(process.save(last[pattern])) == set(last.values())


@pytest.mark.parametrize(
    "names", ["run1 run2", "run-1 run-2", "lr0.01 lr0.1", "resnet50 resnet101"]
)
def test_names_without_a_step_are_all_kept(tmp_path, names):
    assert Process(tmp_path).save(*names.split()) == names.split()


def test_runs_named_by_their_start_keep_their_own(tmp_path):
    Process(tmp_path).save("20260101-step1", "20260101-step2")
    assert Process(tmp_path).save("20260102-step3", "20260102-step4") == [
        "20260101-step2",
        "20260102-step4",
    ]


def test_a_run_that_starts_over_never_removes_the_first_runs_and_warns_once(place, caplog):
    old = Process(place, keep=2).save("step-40", "step-50")
    again = Process(place, keep=2)
    assert again.save("step-1", "step-2", "step-3") == [*old, "step-2", "step-3"]
    assert again.save("step-45", "step-60", "step-70") == [*old, "step-60", "step-70"]
    (warning,) = warnings(caplog)
    assert re.search("keep=2 does not .*/step-40 and 1 more", warning)
    assert Process(place, keep=2).save("step-80") == [*old, "step-70", "step-80"]


def test_a_run_that_goes_back_removes_later_steps_only_once_it_has_passed_them(tmp_path):
    Process(tmp_path, keep=2).save("step-40", "step-50")
    back = Process(tmp_path).load("step-40")
    assert back.save("step-45") == ["step-50", "step-45"]
    assert back.save("step-55") == ["step-55"]


@pytest.mark.parametrize("skew_ns", [YEAR_NS, -YEAR_NS])
@pytest.mark.parametrize("keep", [2, None])
def test_a_wrong_clock_changes_nothing(tmp_path, skew_ns, keep):
    names = [f"step-{step}" for step in range(5)]
    for i, name in enumerate(names):
        left = Process(tmp_path, keep, skew_ns if i in (1, 2) else 0).save(name)
        assert left == names[: i + 1][-(keep or 5) :]


def test_a_fast_clock_without_lineage(tmp_path):
    write_without_lineage(tmp_path, "step-1", skew_ns=YEAR_NS)
    write_without_lineage(tmp_path, "step-2")
    assert kept(tmp_path) == ["step-1", "step-2"]
    assert Process(tmp_path, keep=2).save("step-3") == ["step-2", "step-3"]


def test_only_this_runs_unfinished_saves_are_removed(tmp_path):
    def folders():
        return {path.name for path in tmp_path.iterdir()}

    Process(tmp_path).save("seed1-step10")
    for name in "seed1-step15", "seed1-step90", "seed2-step5":
        Process(tmp_path).leave_unfinished(name)
    run = Process(tmp_path)
    run.save("seed1-step20")
    run.leave_unfinished("seed1-step25")
    Process(tmp_path).leave_unfinished("seed1-step1")  # a run that has started over, and is alive
    run.save("seed1-step30", "seed1-step40")
    assert folders() == {"seed1-step1", "seed1-step40", "seed1-step90", "seed2-step5"}
    run.skew_ns = YEAR_NS
    run.save("seed1-step50", "seed1-step60")
    assert folders() == {"seed1-step60", "seed1-step90", "seed2-step5"}


def test_a_shard_that_never_got_its_name_is_removed_once_it_is_dead(tmp_path):
    def leave_unnamed(name):
        Process(tmp_path).leave_unfinished(name)
        (shard,) = (tmp_path / name).iterdir()
        os.utime(shard, ns=(time.time_ns(),) * 2)
        shard.rename(shard.with_name(".tensorwell-0123456789abcdef"))

    Process(tmp_path).save("step-10")
    leave_unnamed("step-15")
    run = Process(tmp_path)
    run.save("step-20")
    leave_unnamed("step-1")  # a run that has started over, and is alive
    run.save("step-30", "step-40")
    assert {path.name for path in tmp_path.iterdir()} == {"step-1", "step-40"}


def test_links_are_not_followed_to_remove_and_a_stale_one_does_no_harm(tmp_path):
    Process(tmp_path / "archive").save("step-1")
    root = tmp_path / "run"
    root.mkdir()
    (root / "step-1").symlink_to(tmp_path / "archive/step-1")
    (root / "best").symlink_to("step-2")
    assert Process(root).save("step-2", "step-3") == ["step-1", "step-3"]


def test_a_damaged_neighbour_stops_the_pruning_but_not_the_save(tmp_path, caplog):
    run = Process(tmp_path, keep=2)
    run.save("step-1", "step-2")
    (tmp_path / "step-2" / _folder.INDEX).write_text("{")
    run.call(dcp.save, {"w": 1}, storage_writer=checkpoint.Writer(tmp_path / "step-3", keep=1))
    assert "step-3 is saved, but older files remain" in caplog.text
    shutil.rmtree(tmp_path / "step-2")
    assert kept(tmp_path) == ["step-1", "step-3"]
    assert run.save("step-4") == ["step-3", "step-4"]


def test_the_first_lineage_is_read_and_a_newer_one_is_kept(tmp_path):
    for name in "step-1", "step-2":
        shutil.copytree(ROOT / "tests/stores/checkpoint-v1-lineage", tmp_path / name)
    index = tmp_path / "step-1" / _folder.INDEX
    index.write_text(index.read_text().replace('{"version":1,', '{"version":2,'))
    Process(tmp_path).load("step-1")
    assert Process(tmp_path).save("step-3") == ["step-1", "step-3"]
