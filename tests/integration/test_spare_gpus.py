"""Relaunches on the fake machines of machines.py. No real GPU is involved."""

import os
import signal

import machines
from harness import ROOT, wait_for
from machines import gpu_uuid

WORKER = ROOT / "tests/integration/jobs/fake_gpu_worker.py"


def test_a_lost_gpu_gives_way_to_a_free_spare(box):
    machine = machines.h20_nvlink()
    machines.occupy(machine["gpus"][4], os.getpid(), 20)
    options = ["--nproc", 2, "--gpus", "1,2", "--spare-gpus", "4,5", "--policy", "auto"]
    result = box.run(*options, WORKER, "--fail-on", 2, "--lose-gpu", env=machines.install(box, machine))
    assert result.returncode == 0, result.stderr
    assert sorted(result.stdout.splitlines()[2:]) == ["rank 0 on 1", "rank 1 on 5"]
    second = box.report()["attempts"][1]
    assert [change["action"] for change in second["changes"]] == ["spare-gpu"]
    assert [rank["gpu"] for rank in second["ranks"]] == [gpu_uuid(1), gpu_uuid(5)]


def test_an_occupied_gpu_gives_way_and_its_occupant_is_left_alone(box):
    neighbour = box.start("9999", program=["sleep"])
    machine = machines.a6000_pcie()
    machines.occupy(machine["gpus"][2], neighbour.pid, 40)
    env = {**machines.install(box, machine), "CUDA_VISIBLE_DEVICES": "2,6"}
    result = box.run("--spare-gpus", 6, "--policy", "oom", WORKER, "--fail-on", 2, "--error", "oom", env=env)
    assert (result.returncode, result.stdout.splitlines()) == (0, ["rank 0 on 2", "rank 0 on 6"])
    assert "cuda:0 (physical GPU 2) has 40 GiB taken by processes outside this job" in result.stderr
    assert neighbour.poll() is None


def test_the_jobs_own_lack_of_memory_takes_no_spare(box):
    options = ["--gpus", 2, "--spare-gpus", 6, "--policy", "oom"]
    env = machines.install(box, machines.a6000_pcie())
    result = box.run(*options, WORKER, "--fail-on", 2, "--error", "oom", env=env)
    assert (result.returncode, result.stdout.splitlines()) == (1, ["rank 0 on 2"])


def start_job_whose_memory_lingers(box):
    """Returns once the launcher has begun to wait, and has found the memory still taken."""
    env = machines.install(box, machines.a6000_pcie())
    job = box.start("--gpus", 2, "--max-restarts", 1, WORKER, "--fail-on", 2, "--leak", env=env)
    wait_for(lambda: len(machines.readers(box)) == 2, "the reader that the wait starts")
    machines.await_readings(box.path / "machine.json")
    return job


def test_a_relaunch_waits_for_the_memory(box):
    job = start_job_whose_memory_lingers(box)
    assert not (box.run_dir() / "attempt_1").exists()
    with machines.changing(box.path / "machine.json") as machine:
        machine["gpus"][2] = machines.a6000_pcie()["gpus"][2]
    result = box.finish(job)
    assert result.returncode == 0 and "still not free" not in result.stderr


def test_memory_that_never_comes_back_only_delays_the_relaunch(box):
    result = box.finish(start_job_whose_memory_lingers(box))
    assert result.returncode == 0 and "cuda:0 (physical GPU 2) is still not free" in result.stderr


def test_a_signal_ends_the_wait(box):
    job = start_job_whose_memory_lingers(box)
    job.send_signal(signal.SIGTERM)
    result = box.finish(job)
    assert (result.returncode, result.stdout.splitlines()) == (143, ["rank 0 on 2"])
