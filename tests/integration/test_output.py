"""Workers' output: whole lines, terminals, and consoles or disks that misbehave."""

import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import pexpect
import psutil
import pytest
from harness import BINARY, PATIENCE, ROOT, clean_environment, needs_namespaces, wait_for

NUMBERS = "".join(f"{n}\n" for n in range(1, 400_001))


@pytest.fixture
def terminal(box):
    started = []

    def start(*arguments, **variables):
        environment = clean_environment(**{"TERM": "xterm", **variables})
        options = {"cwd": box.path, "env": environment, "dimensions": (30, 101), "timeout": PATIENCE}
        started.append(pexpect.spawn(BINARY, list(map(str, arguments)), encoding="utf-8", **options))
        return started[-1]

    yield start
    for child in started:
        child.close(force=True)


def exit_status(child):
    child.expect(pexpect.EOF)
    return child.wait()


@pytest.mark.parametrize(
    "arguments",
    [["--", "false"], ["diagnose", ROOT / "tests/logs/abort.1.heap.log"], ["doctor", "--quick"]],
    ids=["launch", "diagnose", "doctor"],
)
def test_colour_needs_a_terminal_and_yields_to_no_color(box, terminal, arguments):
    def coloured(text):
        return re.search(r"\x1b\[[\d;]+m", text) is not None

    # With no Python to ask, the doctor is done at once.
    quick = {"PYTHON_EXEC": "/bin/false"}
    piped = box.run(*arguments, env={"TERM": "xterm", **quick})
    assert not coloured(piped.stdout + piped.stderr)
    assert coloured(terminal(*arguments, **quick).read())
    assert not coloured(terminal(*arguments, NO_COLOR=1, **quick).read())
    assert "\x1b" not in terminal(*arguments, TERM="dumb", **quick).read()


@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT])
def test_lines_of_different_ranks_never_mix(box, stderr):
    box.write(
        "chatter.py",
        """
        import os, random
        letter = b"abcd"[int(os.environ["RANK"]):][:1]
        random.seed(letter)
        for line in range(300):
            stream = 1 + line % 2
            for piece in range(3):
                os.write(stream, letter * random.choice([1, 50, 9000]))
            os.write(stream, b".\\n")
        """,
    )
    result = box.run("--nproc", 4, "chatter.py", stderr=stderr)
    lines = (result.stdout + (result.stderr or "")).splitlines()
    assert all(len(set(line) - {"."}) <= 1 for line in lines)
    assert sum(line.endswith(".") for line in lines) == 1200


@pytest.mark.parametrize("unfinished", [b"Continue? ", b"\r 10%|#"])
def test_a_prompt_or_a_bar_shows_at_once(box, unfinished):
    script = 'printf %s "$0"; read answer; echo " $answer"'
    job = box.start("--", "sh", "-c", script, unfinished.decode(), stdin=subprocess.PIPE, text=False)
    assert os.read(job.stdout.fileno(), 100) == unfinished
    assert box.finish(job, b"yes\n").stdout == b" yes\n"


def test_a_prompt_does_not_hold_other_ranks_for_ever(box):
    script = """
        if [ $RANK = 0 ]; then printf 'Continue? '; read answer; exit; fi
        until [ -e go ]; do sleep 0.01; done; echo news
    """
    job = box.start("--nproc", 2, "--", "sh", "-c", script, stdin=subprocess.PIPE)
    assert job.stdout.read(10) == "Continue? "
    box.write("go", "")
    assert [job.stdout.readline(), job.stdout.readline()] == ["\n", "news\n"]


def test_binary_output_passes_unchanged(box):
    noise = random.Random(1).getrandbits(8 << 20).to_bytes(1 << 20, "little")
    (box.path / "noise").write_bytes(noise)
    result = box.run("--", "sh", "-c", "cat noise; cat noise >&2; exit 1", text=False)
    assert result.stdout == noise and result.stderr.startswith(noise)
    assert box.report()["outcome"] == "failed"


def test_at_a_terminal_workers_see_one(box, terminal):
    box.write(
        "look.py",
        """
        import os, sys, time
        print("tty", [os.isatty(fd) for fd in range(3)], os.get_terminal_size(2).columns, "\\x1b[31mred")
        while os.get_terminal_size(2).columns != 77:
            time.sleep(0.01)
        """,
    )
    child = terminal("--run-dir", "run", "look.py")
    child.expect_exact("tty [True, True, True] 101 \x1b[31mred\r\n")
    child.setwinsize(30, 77)
    assert exit_status(child) == 0
    assert (box.path / "run/attempt_0/0/stdout.log").read_bytes().endswith(b"red\n")


def test_at_a_terminal_stdout_and_stderr_keep_their_order(box, terminal):
    box.write("both.py", "import os\nfor n in range(2000): os.write(1 + n % 2, b'%d ' % n)\nos._exit(1)")
    numbers = " ".join(map(str, range(2000)))
    assert terminal("--run-dir", "run", "both.py").read().startswith(numbers)
    assert (box.path / "run/attempt_0/0/stderr.log").read_text().strip() == numbers


def test_a_question_under_a_progress_bar_is_no_hang(box, terminal):
    box.write("ask.py", "print('Go on? \\n 50%|## |', end='\\r', flush=True)\nassert input() == 'yes'")
    child = terminal("--hang-timeout", 2, "ask.py")
    child.expect_exact("waiting for you to type")
    child.sendline("yes")
    assert exit_status(child) == 0


@pytest.mark.torch
@pytest.mark.parametrize(
    ("options", "variables", "expected"),
    [([], {}, "|a b\n"), (["-u"], {}, "a b|\n"), ([], {"PYTHONUNBUFFERED": 1}, "a b|\n")],
)
def test_a_wrapped_rank_writes_whole_lines_unless_told_otherwise(box, options, variables, expected):
    box.write(
        "words.py",
        """
        import os, torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        print("a", "b", end="")
        os.write(1, b"|")
        print()
        os._exit(0)
        """,
    )
    assert box.run("--", sys.executable, *options, "words.py", env=variables).stdout.endswith(expected)


def test_breakpoint_and_tqdm_at_a_terminal(box, terminal):
    box.write(
        "debug.py",
        """
        import os, tqdm
        if os.environ["RANK"] == "0":
            for _ in tqdm.trange(3, mininterval=0):
                pass
            secret = 6
            breakpoint()
        """,
    )
    child = terminal("--nproc", 2, "debug.py")
    child.expect_exact("(Pdb) ")
    before = child.before
    child.sendline("p secret * 7")
    child.expect_exact("42")
    before += child.before
    child.sendline("continue")
    assert exit_status(child) == 0
    # The bar is redrawn in place, at the terminal's width.
    (bar,) = (line for line in (before + child.before).split("\r\n") if "0/3" in line)
    assert "3/3" in bar and len(bar.split("\r")[-1]) == 100


def test_ctrl_c_at_a_terminal_and_a_verdict_in_colour(terminal):
    child = terminal("--nproc", 2, "--", sys.executable, "-c", "print('up'); __import__('time').sleep(1000)")
    child.expect("up.*up")
    child.sendintr()
    assert exit_status(child) == 130
    assert "KeyboardInterrupt" in child.before and "\x1b[1;31msafelaunch: " in child.before


def test_a_closed_stdout_costs_one_warning(box):
    job = box.start("--nproc", 2, "--", "sh", "-c", "seq 400000 && touch done$RANK")
    job.stdout.readline()
    job.stdout.close()
    assert len(job.stderr.readlines()) == 1 and job.wait() == 0
    assert (box.path / "done0").exists() and (box.path / "done1").exists()


def test_a_slow_console_loses_nothing(box):
    job = box.start("--", "seq", 400_000)
    received = b""
    while piece := os.read(job.stdout.fileno(), 16384):
        received += piece
        time.sleep(0.04)  # What is tested: reading all takes longer than a stall may last.
    assert received.decode() == NUMBERS and job.wait() == 0


def wait_until_held_up(job):
    """Until the job's `seq` has been stuck in a write for longer than its hang timeout of 1 s."""
    writer = wait_for(lambda: [p for p in psutil.Process(job.pid).children(True) if p.name() == "seq"])[0]
    wait_for(lambda: "pipe_write" in Path(f"/proc/{writer.pid}/wchan").read_text())
    time.sleep(6)  # What is tested: no limit of time drops output or stops the job.


def test_a_reader_that_stalls_holds_the_job_up_and_loses_nothing(box):
    job = box.start("--nproc", 1, "--hang-timeout", 1, "--", "seq", 400_000)
    wait_until_held_up(job)
    result = box.finish(job)
    assert (result.returncode, result.stdout, result.stderr) == (0, NUMBERS, "")


def test_a_failure_is_told_while_stdout_is_not_read_and_its_output_is_still_whole(box):
    script = "[ $RANK = 0 ] && exec sleep 1000; seq 50000; exit 3"
    job = box.start("--nproc", 2, "--", "sh", "-c", script)
    assert any(line.startswith("safelaunch: rank 1") for line in job.stderr)
    assert job.stdout.read().split() == NUMBERS.split()[:50_000] and job.wait() == 1


@pytest.mark.parametrize("count", [50_000, 400_000], ids=["after the job", "during the job"])
def test_a_signal_ends_the_wait_for_a_reader_and_the_status_is_not_0(box, count):
    job = box.start("--run-dir", "run", "--", "sh", "-c", f"echo up > up; exec seq {count}")
    box.read_when_written("up")
    if count == 50_000:
        wait_for(lambda: box.report("run")["outcome"] == "succeeded")
    job.terminate()
    assert job.wait(PATIENCE) == box.report("run")["exit_status"] == 143


@pytest.mark.parametrize("stream", [1, 2])
def test_output_that_cannot_be_written_lets_the_job_finish_and_fails_the_launcher(box, stream):
    launch = f"{BINARY} --nproc 1 -- sh -c 'seq 400000 >&{stream}; touch done' {stream}>/dev/full"
    assert box.run("-c", launch, program=["bash"]).returncode == box.report()["exit_status"] == 1
    (kept,) = box.run_dir().glob(f"attempt_0/0/{'stdout' if stream == 1 else 'stderr'}.log")
    assert (box.path / "done").exists() and kept.read_text() == NUMBERS


def test_a_log_file_that_cannot_be_written_fails_the_launcher_too(box):
    result = box.run(
        "-c", f"ulimit -f 100; {BINARY} --log-dir logs -r1 --nproc 1 -- seq 400000", program=["bash"]
    )
    assert result.returncode == 1 and "could not be written" in result.stderr


@pytest.mark.parametrize("redirection", [">log 2>&1", "2>&1 | cat >log"])
def test_streams_that_lead_to_one_place_keep_their_order(box, redirection):
    box.write("both.py", "import os\nfor n in range(1, 20001): os.write(1 + n % 2, b'%d\\n' % n)")
    box.run("-c", f"{BINARY} both.py {redirection}", program=["bash"])
    assert (box.path / "log").read_text().split() == NUMBERS.split()[:20_000]


def test_a_wrapped_command_can_ask_on_the_terminal(terminal):
    child = terminal("--", "python", "-c", "import getpass; open('/dev/tty'); print(getpass.getpass()[::-1])")
    child.expect_exact("Password: ")
    child.sendline("secret")
    assert exit_status(child) == 0 and "terces" in child.before and "secret" not in child.before


def test_ctrl_c_reaches_a_wrapped_command_once(box, terminal):
    box.write(
        "count.py",
        """
        import select, signal
        signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
        print("up")
        # Python runs no handler for a signal that comes just before it blocks.
        while not select.select([0], [], [], 0.05)[0]:
            pass
        """,
    )
    child = terminal("--", "python", "count.py")
    child.expect_exact("up")
    child.sendintr()
    child.expect_exact("waiting up to")
    assert child.before.count("interrupted") == 1
    child.sendline()
    assert exit_status(child) == 130


def test_stopping_a_wrapped_command_leaves_the_rest_of_the_launchers_pipeline_alone(box):
    shell = f"{BINARY} --hang-timeout 1 -- sleep 1000 2>&1 | cat; echo the shell went on"
    child = pexpect.spawn("sh", ["-c", shell], cwd=box.path, env=clean_environment(), timeout=PATIENCE)
    assert re.search(rb"(?s)Share .*the shell went on", child.read())


def test_a_line_of_a_gigabyte_is_passed_on_and_its_capture_capped(box):
    script = "echo start; head -c 1000000000 /dev/zero; echo end"
    shell = f"set -o pipefail; {BINARY} --run-dir run -- sh -c '{script}' | wc -c"
    result = box.run("-c", shell, program=["bash"])
    assert (result.returncode, result.stdout, result.stderr) == (0, "1000000010\n", "")
    assert sorted(os.listdir(box.path / "run/attempt_0/0")) == ["stderr.log", "stdout.log"]
    kept = (box.path / "run/attempt_0/0/stdout.log").read_bytes()
    start, missing, end = re.split(rb"\n\[safelaunch: (\d+) bytes left out here.*\]\n", kept)
    assert start.startswith(b"start\n") and end.endswith(b"end\n") and len(kept) < 13 << 20
    assert len(start) + int(missing) + len(end) == 1_000_000_010


def test_log_dir_keeps_everything(box):
    script = "head -c 30000000 /dev/zero | tee /dev/stderr"
    quiet = {"stderr": subprocess.DEVNULL}
    box.run("--log-dir", "logs", "--run-dir", "run", "-r1", "--nproc", 1, "--", "sh", "-c", script, **quiet)
    (redirected,) = box.path.glob("logs/*/attempt_0/0/stdout.log")
    assert redirected.stat().st_size == (box.path / "run/attempt_0/0/stderr.log").stat().st_size == 30_000_000


@needs_namespaces
@pytest.mark.parametrize("mount", ["size=64k", "ro"])
@pytest.mark.parametrize("ending", [0, 1])
def test_a_full_or_read_only_run_dir_costs_one_warning(box, mount, ending):
    (box.path / "disk").mkdir()
    launch = f"{BINARY} --run-dir disk/run --nproc 2 -- sh -c 'seq 400000; exit $(({ending} * RANK))'"
    shell = f"mount -t tmpfs -o {mount} none disk && {launch}"
    in_namespace = ["unshare", "--map-root-user", "--mount", "bash"]
    result = box.run("-c", shell, program=in_namespace, env={"TMPDIR": box.path})
    ours = [line for line in result.stderr.splitlines() if line.startswith("safelaunch: ")]
    assert result.returncode == ending and "disk/run" in ours[0]
    if ending:
        assert len(ours) == 2 and ours[1].startswith("safelaunch: rank 1")
    else:
        assert len(ours) == 1 and len(result.stdout.split()) == 800_000


def test_a_limit_on_file_size_costs_one_warning(box):
    result = box.run("-c", f"ulimit -f 100; {BINARY} -- seq 400000", program=["bash"])
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (0, NUMBERS, 1)


def test_an_error_in_our_own_watching_costs_one_warning(box):
    script = "echo not json > $TORCHELASTIC_TIMER_FILE; until [ -e go ]; do sleep 0.01; done"
    job = box.start("--nproc", 2, "--", "sh", "-c", script, env={"TORCHELASTIC_ENABLE_FILE_TIMER": 1})
    assert "the job goes on" in job.stderr.readline()
    box.write("go", "")
    assert (job.stderr.read(), job.wait()) == ("", 0)


def test_a_job_can_sync_its_output(box):
    with open(box.path / "log", "w") as log:
        code = "import os, sys; print('kept'); os.fsync(1); os.fdatasync(sys.stderr)"
        assert box.run("--", "python", "-c", code, stdout=log).returncode == 0
    assert (box.path / "log").read_text() == "kept\n"
