"""Processes that still work when the ranks have ended, such as the upload of a checkpoint."""

import os
import signal
import socket

import pytest
from harness import alive, wait_for

UPLOAD = """
    import os, time
    with open("helper", "w") as file:
        file.write(str(os.getpid()))
    with open("copy", "wb", buffering=0) as file:
        while not os.path.exists("enough"):
            file.write(bytes(5000))
            time.sleep(0.1)
    print("uploaded")
    open("finished", "w").write("yes")
"""

# Rank 0 starts the helper. The rank named in the arguments then exits with that status, and the other waits.
JOB = """
    import os, subprocess, sys, time
    if os.environ["RANK"] == "0" and not os.path.exists("helper"):
        subprocess.Popen(sys.argv[1], shell=True)
    while not (os.path.exists("helper") and os.path.getsize("helper")):
        time.sleep(0.01)
    if os.environ["RANK"] in sys.argv[2]:
        sys.exit(int(sys.argv[3]) if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" else 0)
    time.sleep(1000)
"""


def start(box, ranks, status, *flags, helper="python upload.py"):
    box.write("upload.py", UPLOAD)
    job = box.write("job.py", JOB)
    return box.start("--nproc", 2, "--shutdown-timeout", 0.5, *flags, job, helper, ranks, status)


def read_until(stream, words):
    lines = []
    for line in stream:
        lines.append(line)
        if words in line:
            return "".join(lines)
    raise AssertionError(f"no {words!r} in {lines}")


@pytest.mark.parametrize(
    ("ranks", "status"), [("01", 0), ("0", 1), ("1", 1)], ids=["success", "its rank fails", "another fails"]
)
def test_a_helper_that_works_finishes_after_the_verdict(box, ranks, status):
    job = start(box, ranks, status)
    said = read_until(job.stderr, "waiting up to 30 min for")
    assert "python (pid" in said and (f"safelaunch: rank {ranks}" in said) == bool(status)
    box.write("enough", "")
    assert (job.stdout.read(), job.wait()) == ("uploaded\n", status)


def test_a_helper_that_only_sends_finishes(box):
    send = "import socket, sys, time\nopen('helper', 'w').write('up')\n"
    send += "link = socket.create_connection(('127.0.0.1', sys.argv[1]))\n"
    box.write("send.py", send + "for _ in range(50): link.sendall(bytes(5000)); time.sleep(0.1)")
    with socket.create_server(("127.0.0.1", 0)) as server:
        job = start(box, "01", 0, helper=f"python -I send.py {server.getsockname()[1]}")
        with server.accept()[0] as link, link.makefile("rb") as received:
            assert len(received.read()) == 250_000
    assert job.wait() == 0


def test_an_upload_that_starts_a_program_for_each_file_finishes(box):
    box.write("shard", "x" * 30_000)
    loop = "echo $$ > helper; for n in $(seq 20); do cksum shard >/dev/null; sleep 0.2; done; touch finished"
    assert box.finish(start(box, "01", 0, helper=loop)).returncode == 0
    assert (box.path / "finished").exists()


def test_a_slow_filter_passes_on_all_that_a_failed_job_wrote(box):
    script = 'exec > >(while read -r line; do sleep 0.1; echo "$line"; done); seq 40; exit 1'
    result = box.run("--nproc", 1, "--", "bash", "-c", script)
    assert (result.returncode, result.stdout.split()) == (1, [str(n) for n in range(1, 41)])


@pytest.mark.parametrize("status", [0, 1])
def test_a_monitors_trickle_is_idle(box, status):
    box.write("monitor.sh", "echo $$ > helper; while :; do printf '%4000s' table; sleep 1; done > gpu.log")
    assert box.finish(start(box, "01", status, helper="sh monitor.sh")).returncode == status
    assert not alive(int(box.read_when_written("helper")))


def test_past_the_limit_it_is_named_and_left_running_and_can_still_print(box):
    job = start(box, "01", 0, "--helper-timeout", 1)
    helper = int(box.read_when_written("helper"))
    try:
        assert f"(pid {helper})" in read_until(job.stderr, "left running")
        assert job.wait() == 0 and alive(helper)
    finally:
        box.write("enough", "")
    assert job.stdout.read() == "uploaded\n" and box.read_when_written("finished")


def test_a_stop_from_outside_ends_it(box):
    job = start(box, "01", 1)
    read_until(job.stderr, "waiting up to")
    os.kill(job.pid, signal.SIGTERM)
    result = box.finish(job)
    assert result.returncode == 1 and "which had not finished" in result.stderr
    assert not alive(int(box.read_when_written("helper")))


def test_it_is_gone_before_a_relaunch(box):
    job = start(box, "01", 1, "--max-restarts", 1)
    assert box.finish(job).returncode == 0
    wait_for(lambda: not alive(int(box.read_when_written("helper"))))
    assert not (box.path / "finished").exists()
