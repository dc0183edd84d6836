"""Real PyTorch jobs on several nodes."""

import json

import pytest
from harness import BINARY, ROOT, needs_namespaces
from nodes import JOBS, blame, finish, start_static, static_job

pytestmark = pytest.mark.torch

DDP = ROOT / "tests/integration/recovery_jobs/ddp.py"


@pytest.mark.parametrize(
    ("fault", "cause", "culprit"),
    [
        ("slow-exit", "python-exception", 1),
        ("kill", "killed", 1),
        ("early-exit", "early-exit", 0),
        ("timeout", "collective-timeout", 1),
        *(
            pytest.param(fault, cause, culprit, marks=pytest.mark.extended)
            for fault, cause in (
                ("exception", "python-exception"),
                ("segfault", "segfault"),
                ("bad-alloc", "host-oom"),
                ("finally", "python-exception"),
                ("caught", "python-exception"),
                ("survived-oom", "killed"),
            )
            for culprit in (0, 1)
        ),
    ],
)
def test_the_culprit_is_named_on_every_node(box, fault, cause, culprit):
    job = start_static(box, [1, 1], script=(JOBS / "faulty.py", fault, culprit))
    report = job.agree(1)
    assert blame(report) == (cause, culprit, f"n{culprit}"), job.outputs()
    assert report["diagnosis"]["victims"] == [1 - culprit]


@needs_namespaces
def test_a_clock_that_is_hours_ahead_does_not_hide_the_culprit(box):
    job = static_job(box, 2, script=(JOBS / "faulty.py", "caught", 1))
    job.start("n0")
    ahead = ("unshare", "--map-root-user", "--time", "--monotonic=40000", "--boottime=40000", BINARY)
    job.start("n1", "--node-rank", 1, program=ahead)
    assert blame(job.agree(1)) == ("python-exception", 1, "n1")


def test_a_hang_on_one_node_is_seen_from_all(box):
    job = start_static(box, [2, 1], "--hang-timeout", 3, script=(JOBS / "stalls.py", "sleep", 2))
    assert blame(job.agree(1)) == ("hang", 2, "n1")
    verdict = job.nodes[0].verdict()
    assert "Ranks 0 and 1 wait in all_reduce #5" in verdict and "`wait_for_sample`" in verdict


def test_a_warning_reaches_every_node_and_is_taken_back(box):
    job = start_static(box, [1, 1], "--hang-warning", 3, script=(JOBS / "stalls.py", "sleep", 1))
    for node in job.nodes:
        node.says("`wait_for_sample`")
    (job.nodes[1].folder / "go").touch()
    job.agree(0)


def test_a_node_that_waits_for_anothers_checkpoint_is_not_hung(box):
    script = (JOBS / "stalls.py", "checkpoint", 1)
    start_static(box, [1, 1], "--hang-timeout", 4, script=script, env={"WORK_SECONDS": 10}).agree(0)


def test_every_node_applies_the_same_change_and_the_result_is_unharmed(box):
    arguments = ["--micro_bsz", 8, "--grad_accum", 1, "--num_workers", 0, "--save_dir", box.path / "saved"]
    box.write(
        "train.py",
        f"""
        import os, runpy, sys, torch
        if os.environ["RANK"] == "1" and "8" in sys.argv:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        print(*sys.argv[1:5])
        sys.path.append("{DDP.parent}")
        runpy.run_path("{DDP}")
        """,
    )
    job = start_static(box, [1, 1], "--policy", "oom", script=(box.path / "train.py", *arguments))
    report = job.agree(0)
    assert (report["outcome"], *blame(report)) == ("recovered", "gpu-oom", 1, "n1")
    assert all("--micro_bsz 4 --grad_accum 2\n" in node.output() for node in job.nodes)
    result = json.loads((box.path / "saved/result.json").read_text())
    assert result["trained"] == pytest.approx(result["undisturbed"], abs=1e-5)


def test_a_presets_timeout_stops_only_nodes_that_wait_for_each_other(box):
    policy = box.write("p.toml", "format = 1\nextends = 'auto'\nhang_timeout = 3\nmax_restarts = 0")
    quiet = start_static(box, [1, 1], "--policy", policy)
    ranks = quiet.ranks(2)
    for node in quiet.nodes:
        node.says("only if ranks wait for each other")
    finish(ranks)
    quiet.agree(0)
    hung = static_job(box, 2, "--policy", policy, script=(JOBS / "stalls.py", "sleep", 1))
    for index in range(2):
        hung.start(f"m{index}", "--node-rank", index)
    assert blame(hung.agree(1)) == ("hang", 1, "m1")
