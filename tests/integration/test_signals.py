"""Signals from outside, and that nothing is left running."""

import ctypes
import os
import signal
import subprocess

import psutil
import pytest
from harness import BINARY, alive, needs_namespaces, wait_for

# Notes each signal in got<rank>, and leaves when it is told to.
WORKER = """
    import os, signal, sys, time
    rank = os.environ.get("RANK", "0")
    def note(number, frame):
        with open(f"got{rank}", "a") as file:
            file.write(signal.Signals(number).name + " ")
    for name in sys.argv[1:]:
        signal.signal(signal.Signals[name], note)
    with open(f"pid{rank}", "w") as file:
        file.write(str(os.getpid()))
    while not os.path.exists("leave"):
        if os.path.exists(f"fail{rank}"):
            sys.exit(3)
        time.sleep(0.01)
"""

# A child, a grandchild, and a daemon with a session and an empty environment; none heeds SIGTERM.
FAMILY = """
    trap '' TERM
    sleep 1000 & child=$!
    grandchild=$( (sleep 1000 >/dev/null & echo $!) )
    daemon=$(setsid env -i /bin/sh -c 'sleep 1000 >/dev/null & echo $!')
    echo $$ $child $grandchild $daemon > family$RANK
    until [ -e end ]; do sleep 0.01; done
    exit $(cat end)
"""


def start_workers(box, *handled, flags=(), **options):
    box.write("worker.py", WORKER)
    job = box.start("--nproc", 2, "--shutdown-timeout", "1h", *flags, "worker.py", *handled, **options)
    return job, [int(box.read_when_written(f"pid{rank}")) for rank in range(2)]


def start_families(box, *flags, **options):
    box.write("family.sh", FAMILY)
    job = box.start("--nproc", 2, *flags, "--", "bash", "family.sh", **options)
    pids = [int(pid) for rank in range(2) for pid in box.read_when_written(f"family{rank}").split()]
    assert len(pids) == 8 and all(map(alive, pids))
    return job, pids


def supervisor_of(job):
    (supervisor,) = psutil.Process(job.pid).children()
    return supervisor


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT])
def test_a_stop_signal_reaches_workers_who_get_time_to_save(box, stop):
    job, _ = start_workers(box, stop.name, flags=["--max-restarts", 3])
    job.send_signal(stop)
    assert [box.read_when_written(f"got{rank}") for rank in range(2)] == [stop.name + " "] * 2
    box.write("leave", "")
    assert box.finish(job).returncode == 128 + stop
    report = box.report()
    assert (report["outcome"], report["diagnosis"]["cause"]) == ("interrupted", "terminated")
    assert [[rank["exit_code"] for rank in a["ranks"]] for a in report["attempts"]] == [[0, 0]]


def test_a_stopped_worker_is_woken_to_save(box):
    job, pids = start_workers(box, "SIGTERM")
    os.kill(pids[1], signal.SIGSTOP)
    wait_for(lambda: psutil.Process(pids[1]).status() == psutil.STATUS_STOPPED)
    job.terminate()
    assert box.read_when_written("got1") == "SIGTERM "


def test_peers_of_a_failed_rank_get_time_to_save(box):
    job, _ = start_workers(box, "SIGTERM")
    box.write("fail1", "")
    assert box.read_when_written("got0") == "SIGTERM "
    assert "waiting up to 60 min for rank 0" in job.stderr.readline()
    box.write("leave", "")
    assert box.finish(job).returncode == 1
    assert [rank["exit_code"] for rank in box.report()["attempts"][0]["ranks"]] == [0, 3]


def test_a_worker_behind_a_shell_gets_one_signal_and_its_time(box):
    box.write("worker.py", WORKER)
    job = box.start("--shutdown-timeout", "1h", "--", "sh", "-c", "python worker.py SIGTERM; true")
    worker = int(box.read_when_written("pid0"))
    job.terminate()
    assert f"(pid {worker})" in job.stderr.readline()
    assert alive(worker) and box.read_when_written("got0") == "SIGTERM "
    box.write("leave", "")
    assert box.finish(job).returncode == 143


def test_the_shutdown_timeout_ends_in_sigkill(box):
    job, _ = start_workers(box, "SIGTERM", flags=["--shutdown-timeout", "0.2"])
    job.terminate()
    assert box.finish(job).returncode == 143
    ranks = box.report()["attempts"][0]["ranks"]
    assert [(rank["signal"], rank["killed_by_launcher"]) for rank in ranks] == [("SIGKILL", True)] * 2


def test_a_second_ctrl_c_kills_at_once(box):
    job, pids = start_workers(box, "SIGINT")
    job.send_signal(signal.SIGINT)
    box.read_when_written("got0")
    job.send_signal(signal.SIGINT)
    assert box.finish(job).returncode == 130 and not any(map(alive, pids))


def test_one_signal_to_both_launcher_processes_counts_once(box):
    job, pids = start_workers(box, "SIGINT")
    supervisor = supervisor_of(job)
    job.send_signal(signal.SIGINT)
    supervisor.send_signal(signal.SIGINT)
    assert "waiting up to" in job.stderr.readline()
    assert all(map(alive, pids))


def test_ctrl_c_does_not_wait_for_background_jobs_that_ignore_it(box):
    script = "sleep 1000 & echo $! > pid; wait"
    job = box.start("--shutdown-timeout", "1h", "--", "sh", "-c", script)
    pid = int(box.read_when_written("pid"))
    wait_for(lambda: psutil.Process(pid).name() == "sleep")
    job.send_signal(signal.SIGINT)
    assert box.finish(job).returncode == 130 and not alive(pid)


@pytest.mark.parametrize("wrapper", ["exec", "true;"])
def test_user_signals_reach_only_handlers_and_never_end_the_job(box, wrapper):
    box.write("worker.py", WORKER)
    script = f"[ $RANK = 1 ] && handled=SIGUSR1; {wrapper} python worker.py $handled; exit"
    job = box.start("--nproc", 2, "--", "sh", "-c", script)
    for rank in range(2):
        box.read_when_written(f"pid{rank}")
    job.send_signal(signal.SIGUSR2)
    assert "no rank has a handler for SIGUSR2" in job.stderr.readline()
    job.send_signal(signal.SIGUSR1)
    assert box.read_when_written("got1") == "SIGUSR1 "
    box.write("leave", "")
    assert box.finish(job).returncode == 0


def test_signals_to_handle_adds_a_stop_signal(box):
    job, _ = start_workers(box, flags=["--signals-to-handle", "SIGTERM,SIGALRM"])
    job.send_signal(signal.SIGALRM)
    assert box.finish(job).returncode == 128 + signal.SIGALRM


def test_under_nohup_a_hang_up_does_nothing(box):
    job, pids = start_workers(box, "SIGUSR1", program=["nohup", BINARY])
    for pid in (job.pid, supervisor_of(job).pid, *pids):
        os.kill(pid, signal.SIGHUP)
    # Signals are relayed in order, so this one shows that the hang-up has been dealt with.
    job.send_signal(signal.SIGUSR1)
    box.read_when_written("got0")
    box.write("leave", "")
    assert box.finish(job).returncode == 0


@pytest.mark.parametrize("status", [0, 1])
def test_nothing_outlives_the_job(box, status):
    job, pids = start_families(box, "--shutdown-timeout", "0.2")
    box.write("ending", str(status)).rename(box.path / "end")
    assert box.finish(job).returncode == status
    assert not any(map(alive, pids))


@pytest.mark.parametrize("victim", ["launcher", "its process group", "supervisor"])
def test_nothing_outlives_a_sigkill(box, victim):
    job, pids = start_families(box, "--shutdown-timeout", "1h", start_new_session=True)
    supervisor = supervisor_of(job).pid
    os.kill(
        {"launcher": job.pid, "its process group": -job.pid, "supervisor": supervisor}[victim], signal.SIGKILL
    )
    wait_for(lambda: not any(map(alive, [*pids, supervisor])))
    assert box.finish(job).returncode in (-9, 137)


def test_what_the_shell_started_before_us_is_left_alone(box):
    launch = f"{BINARY} -- sh -c 'kill -KILL $PPID; sleep 1000'"
    shell = f"sleep 1000 >/dev/null 2>&1 & echo $! > theirs; exec {launch}"
    assert box.run("-c", shell, program=["bash"]).returncode == 137
    theirs = int(box.read_when_written("theirs"))
    assert alive(theirs)
    os.kill(theirs, signal.SIGKILL)


def test_a_helper_gets_time_to_finish_after_a_success(box):
    script = "setsid sh -c 'until [ -e go ]; do sleep 0.01; done; echo uploaded' &"
    job = box.start("--shutdown-timeout", "1h", "--", "sh", "-c", script)
    assert "the job has finished; waiting" in job.stderr.readline()
    box.write("go", "")
    assert (job.stdout.read(), job.wait()) == ("uploaded\n", 0)


def test_what_sigkill_cannot_end_is_named(box):
    # A tracer that never lets go keeps a killed process as a stuck driver would.
    job, pids = start_workers(box, flags=["--shutdown-timeout", 0, "--max-restarts", 1])
    seize, trace_exit = 0x4206, 0x40
    if ctypes.CDLL(None).ptrace(seize, pids[0], None, ctypes.c_void_p(trace_exit)) != 0:
        pytest.skip("ptrace is not allowed here")
    try:
        box.write("fail1", "")
        result = box.finish(job)
    finally:
        ctypes.CDLL(None).ptrace(17, pids[0], None, None)  # PTRACE_DETACH
    assert result.returncode == 1 and len(box.report()["attempts"]) == 1
    assert "even SIGKILL did not end rank 0" in result.stderr and f"pid {pids[0]}" in result.stderr


@needs_namespaces
def test_as_pid_1_it_reaps_orphans_and_takes_signals(box):
    script = """
        orphan=$( (sleep 0.05 >/dev/null & echo $!) )
        while [ -e /proc/$orphan ]; do sleep 0.01; done
        kill -TERM 1; sleep 1000
    """
    as_init = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc", BINARY]
    assert box.run("--nproc", 2, "--", "sh", "-c", script, program=as_init).returncode == 143


def test_closed_standard_streams_harm_nothing(box):
    shell = f"{BINARY} --run-dir run -- echo kept <&- >&- 2>&-"
    assert box.run("-c", shell, program=["bash"], stdout=subprocess.DEVNULL).returncode == 0
    assert (box.path / "run/attempt_0/0/stdout.log").read_text() == "kept\n"
