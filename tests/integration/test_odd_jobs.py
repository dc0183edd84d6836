"""What passes under the real torchrun passes here, with the same status, output and files."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import Sandbox, clean_environment
from odd_jobs import JOBS

pytestmark = pytest.mark.torch

QUIET = {"OMP_NUM_THREADS": 1, "PYTHONDONTWRITEBYTECODE": 1}
# The jobs about which safelaunch has one line to say. It explains a wait once that has lasted 3 s.
NOTICES = {
    "a shell's default for PYTHONPATH": b"the probe stays off",
    "the same in a script that a script runs": b"the probe stays off",
    "an upload that outlasts it": b"the job has finished; waiting up to 30 min for python",
    "an upload in a session of its own": b"the job has finished; waiting up to 30 min for python",
}


@pytest.fixture(scope="module")
def torchrun():
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server = subprocess.Popen(
        [sys.executable, Path(__file__).parent / "jobs/torchrun_server.py"], stdin=theirs
    )
    theirs.close()

    def run(box, arguments, variables):
        request = {
            "folder": str(box.path),
            "arguments": arguments,
            "environment": clean_environment(**variables),
        }
        readers, writers = zip(os.pipe(), os.pipe())
        with open(os.devnull) as nothing:
            socket.send_fds(ours, [json.dumps(request).encode()], [nothing.fileno(), *writers])
        for writer in writers:
            os.close(writer)
        with open(readers[0], "rb") as out, open(readers[1], "rb") as err, ThreadPoolExecutor() as pool:
            stdout, stderr = pool.map(lambda stream: stream.read(), (out, err))
        return subprocess.CompletedProcess(arguments, int(ours.recv(10)), stdout, stderr)

    yield run
    ours.close()
    server.wait()


def safelaunch(*flags):
    # With so short a timeout, only its work keeps an upload alive.
    return lambda box, arguments, variables: box.run(
        *flags, "--shutdown-timeout", 1, *arguments, env=variables, text=False
    )


def observe(folder, launch, job):
    box = Sandbox(folder)
    script = "job.sh" if job.shell else "job.py"
    for name, text in {script: job.text, **job.files}.items():
        box.write(name, text)
    command = ["--no-python", "bash", script] if job.shell else [script]
    result = launch(
        box, ["--standalone", f"--nproc-per-node={job.ranks}", *command], {**QUIET, **job.variables}
    )

    def steady(output):
        output = output.replace(bytes(folder), b"FOLDER")
        return sorted(output.splitlines()) if job.ranks > 1 else output

    files = {
        path.relative_to(folder): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
        if "safelaunch-runs" not in path.parts
    }
    return {
        "status": result.returncode,
        "out": steady(result.stdout),
        "err": steady(result.stderr),
        "files": files,
    }


def test_there_are_enough_of_them():
    assert len(JOBS) >= 40


@pytest.mark.parametrize("name", JOBS)
def test_an_odd_job_runs_as_under_torchrun(tmp_path, torchrun, name):
    launchers = {"torchrun": torchrun, "plain": safelaunch(), "auto": safelaunch("--policy", "auto")}
    with ThreadPoolExecutor() as pool:
        expected, *ours = pool.map(lambda key: observe(tmp_path / key, launchers[key], JOBS[name]), launchers)
    assert expected["status"] == 0, expected["err"]
    for actual in ours:
        if name in NOTICES:
            notice, actual["err"] = actual["err"].split(b"\n", 1)
            assert NOTICES[name] in notice
        assert actual == expected
