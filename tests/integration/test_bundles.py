"""What a bundle holds, how it is written, and what `diagnose` makes of one."""

import contextlib
import gzip
import json
import os
import pickle
import platform
import random
import re
import signal
import subprocess
import tarfile
from importlib import metadata

import machines
import psutil
import pytest
from bundles import KEPT, diagnosis, edit, members, pack
from harness import BINARY, ROOT, needs_namespaces, wait_for

OOM = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 23.6 GiB"
SAMPLE = ROOT / "tests/logs/gpu-oom.2.device-is-no-rank.log"


def test_a_recovered_run_has_each_attempt_and_the_policys_decision(box):
    box.write("sft.yaml", "per_device_train_batch_size: 8\ngradient_accumulation_steps: 1\n")
    box.write(
        "t.py",
        f"""
        import os, sys
        print("hello from", os.environ["RANK"])
        def step():
            if os.environ["RANK"] == "1" and "batch_size: 8" in open(sys.argv[1]).read():
                raise RuntimeError({OOM!r})
        step()
        """,
    )
    variables = {"HF_HOME": "seven", "MY_SETTING": "eight"}
    result = box.run("--nproc", 2, "--policy", "oom", "t.py", "sft.yaml", env=variables)
    report = box.report()
    assert (result.returncode, report["outcome"], report["bundle"]) == (0, "recovered", "bundle.tar.gz")
    files = members(box.run_dir() / "bundle.tar.gz")
    assert next(iter(files)) == "manifest.json" and json.loads(files["manifest.json"])["format"] == 1
    for name in ("report.json", "report.md", "report.html"):
        assert files[name] == (box.run_dir() / name).read_bytes()
    for attempt, batch in enumerate((8, 4)):
        launch = json.loads(files[f"attempt_{attempt}/launch.json"])
        assert [launch["environment"][name] for name in variables] == ["seven", "[redacted]"]
        assert [process["environment"]["RANK"] for process in launch["processes"]] == ["0", "1"]
        assert "t.py" in launch["processes"][1]["command"]
        assert files[f"attempt_{attempt}/1/stdout.log"] == b"hello from 1\n"
        (config,) = (text for name, text in files.items() if name.startswith(f"attempt_{attempt}/config/"))
        assert f"batch_size: {batch}".encode() in config
    assert b"rank 1 exited with status 1" in files["attempt_0/timeline.txt"]
    assert b"t.py:6 in step" in files["attempt_0/stacks.txt"]
    assert f"pytest=={metadata.version('pytest')}\n".encode() in files["packages.txt"]
    assert report["attempts"][0]["ranks"][1]["versions"]["python"] == platform.python_version()
    assert b"Max open files" in files["machine.txt"] and b"gpu-oom" in files["policy.txt"]
    assert report["attempts"][1]["changes"][0]["summary"].encode() in files["report.md"]
    assert diagnosis(box, box.run_dir() / "bundle.tar.gz") == report["diagnosis"]


def test_a_healthy_run_has_no_bundle(box):
    box.run("--run-dir", "run", "--nproc", 1, "--", "true")
    assert "bundle" not in box.report("run") and not list(box.path.glob("run/bundle*"))


def test_fake_gpus_and_their_driver_are_in_it(box):
    machine = machines.h20_nvlink()
    worker = ROOT / "tests/integration/jobs/fake_gpu_worker.py"
    box.run("--nproc", 2, worker, "--fail-on", 1, "--xid", 79, env=machines.install(box, machine))
    files = members(box.run_dir() / "bundle.tar.gz")
    assert re.search(rb"Driver: \d.*GPU 7: NVIDIA H20", files["machine.txt"], re.S)
    # On a loaded machine the links may come too late, which it must then say.
    assert re.search(rb"GPU 0 to 1: NVLink|did not give their links in time", files["machine.txt"])
    assert b"GPU 1 reported Xid 79" in files["attempt_0/timeline.txt"]
    assert diagnosis(box, box.run_dir() / "bundle.tar.gz") == box.report()["diagnosis"]


def test_each_ranks_memory_is_sampled_also_behind_a_shell(box):
    box.write(
        "t.py",
        """
        import time
        held = bytearray(b"x") * 200_000_000
        time.sleep(6)
        raise KeyError(1)
        """,
    )
    runs = {"probed": [], "unprobed": ["--no-probe"]}
    command = ["--nproc", 1, "--", "sh", "-c", "python t.py; exit 1"]
    for job in [box.start("--run-dir", name, *flags, *command) for name, flags in runs.items()]:
        box.finish(job)
    for name in runs:
        evidence = json.loads(members(box.path / name / "bundle.tar.gz")["attempt_0/evidence.json"])[
            "evidence"
        ]
        assert 200e6 < max(sample["resident_bytes"] for sample in evidence["ranks"][0]["memory"]) < 300e6


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_a_flight_record_is_packed_and_never_unpickled(box):
    record = pickle.dumps({"entries": [Trap()]})
    (box.path / "record").write_bytes(record)
    box.write(
        "t.py",
        "import os, shutil; shutil.copy('record', os.environ['SAFELAUNCH_PROBE_TRACE_PREFIX'] + '0'); 1/0",
    )
    box.run("--run-dir", "run", "t.py")
    assert box.run("diagnose", "run/bundle.tar.gz", "--out", "again").returncode == 0
    assert members(box.path / "again/bundle.tar.gz")["attempt_0/flight_recorder_rank_0"] == record
    assert not (box.path / "sprung").exists()


def test_a_core_file_is_named_and_not_packed(box):
    box.run("--nproc", 1, "--", "sh", "-c", "ulimit -c unlimited; kill -SEGV $$")
    (rank,) = box.report()["attempts"][0]["ranks"]
    if not rank["core_dumped"]:
        pytest.skip("this machine dumps no cores")
    files = members(box.run_dir() / "bundle.tar.gz")
    assert f"rank 0 (pid {rank['pid']}): ".encode() in files["attempt_0/core_files.txt"]
    assert all(str(core).encode() in files["attempt_0/core_files.txt"] for core in box.path.glob("core*"))
    assert not any(content.startswith(b"\x7fELF") for content in files.values())


def noise(lines, seed):
    """Text that gzip cannot shrink much."""
    generator = random.Random(seed)
    return "".join(f"{generator.getrandbits(300):x}\n" for _ in range(lines))


def test_a_cut_log_keeps_its_start_its_end_and_the_evidence_and_says_so(box):
    error = "terminate called after throwing an instance of 'std::bad_alloc'\n"
    log = f"first line\n{noise(10_000, 1)}just before\n{error}just after\n{noise(10_000, 2)}last line\n"
    box.write("log", log)
    box.run("--bundle-size", "200kB", "--nproc", 1, "--", "sh", "-c", "cat log >&2; kill -ABRT $$")
    bundle = box.run_dir() / "bundle.tar.gz"
    assert bundle.stat().st_size <= 200_000
    files = members(bundle)
    kept = files["attempt_0/0/stderr.log"].decode()
    assert kept.startswith("first line\n") and kept.endswith("last line\n")
    assert f"just before\n{error}just after\n" in kept
    gaps = re.findall(r"^\[safelaunch: (\d+) bytes left out here; line (\d+) follows\]\n(.*)", kept, re.M)
    assert [following for _, _, following in gaps] == [log.splitlines()[int(line) - 1] for _, line, _ in gaps]
    cut = sum(int(size) for size, _, _ in gaps)
    assert cut + len(re.sub(r"\[safelaunch: .*\n", "", kept)) == len(log)
    assert json.loads(files["manifest.json"])["cut"] == {"attempt_0/0/stderr.log": cut}
    assert diagnosis(box, bundle) == box.report()["diagnosis"]


@pytest.mark.extended
def test_the_default_limit_holds_for_output_that_does_not_compress(box):
    box.run(
        "--nproc",
        8,
        "--",
        "sh",
        "-c",
        "head -c 9000000 /dev/urandom | base64; sleep 3; exit 1",
        stdout=subprocess.DEVNULL,
    )
    assert 5e6 < (box.run_dir() / "bundle.tar.gz").stat().st_size <= 20e6


def kill_launcher_and_all(job):
    processes = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
    for sent in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(sent)
    job.wait()


def test_a_kill_right_after_the_verdict_loses_no_report_and_leaves_no_half_file(box):
    box.write("log", noise(50_000, 1))
    job = box.start(
        "--run-dir", "run", "--nproc", 4, "--", "sh", "-c", "cat log; exit 3", stdout=subprocess.DEVNULL
    )
    for line in job.stderr:
        if line.startswith("safelaunch: "):
            break
    kill_launcher_and_all(job)
    assert box.report("run")["diagnosis"]["cause"] == "unknown"
    for bundle in box.path.glob("run/bundle.tar.gz"):
        assert "report.html" in members(bundle)


@needs_namespaces
@pytest.mark.parametrize("filler", ["cat /dev/zero > disk/fill 2>/dev/null", "seq 100000 >&2"])
def test_on_a_full_disk_it_goes_elsewhere_and_says_where(box, filler):
    (box.path / "disk").mkdir()
    (box.path / "spare").mkdir()
    worker = f"{filler}; echo KeyError: 7 >&2; exit 1"
    shell = (
        f"mount -t tmpfs -o size=64k none disk && {BINARY} --run-dir disk/run --nproc 1 -- sh -c '{worker}'"
    )
    result = box.run(
        "-c",
        shell,
        program=["unshare", "--map-root-user", "--mount", "bash"],
        env={"TMPDIR": box.path / "spare"},
    )
    (bundle,) = box.path.glob("spare/*/bundle.tar.gz")
    assert result.returncode == 1 and result.stderr.endswith(f"Share   {bundle}\n")
    assert box.report(bundle.parent)["outcome"] == "failed"
    assert b"KeyError: 7" in members(bundle)["attempt_0/0/stderr.log"]
    assert diagnosis(box, bundle) == box.report(bundle.parent)["diagnosis"]


def test_the_run_directory_of_a_killed_launcher_is_read_to_its_last_attempt(box):
    box.write(
        "t.sh",
        f"""
        if [ $TORCHELASTIC_RESTART_COUNT = 0 ]; then echo "KeyError: 1" >&2; exit 1; fi
        [ $RANK = 1 ] && yes "a line of the usual kind, and there are many of them" | head -c 17000000 >&2
        [ $RANK = 1 ] && printf "\\\\nRuntimeError: {OOM}\\\\n" >&2
        exec sleep 3600
        """,
    )
    job = box.start(
        "--run-dir", "run", "--nproc", 2, "--max-restarts", 1, "--", "sh", "t.sh", stderr=subprocess.DEVNULL
    )
    end = box.path / "run/attempt_1/1/stderr.log.newer"
    wait_for(lambda: end.with_suffix(".older").exists() and end.exists() and OOM.encode() in end.read_bytes())
    kill_launcher_and_all(job)
    result = box.run("diagnose", "run", "--out", "out", "--bundle-size", "1MB")
    assert "its launcher was killed" in result.stderr
    found = box.report("out")["diagnosis"]
    assert (found["cause"], found["rank"]) == ("gpu-oom", 1)
    assert [attempt["diagnosis"]["cause"] for attempt in box.report("out")["attempts"]] == [
        "python-exception",
        "gpu-oom",
    ]
    assert OOM.encode() in members(box.path / "out/bundle.tar.gz")["attempt_1/1/stderr.log"]
    assert diagnosis(box, "out/bundle.tar.gz") == found


def test_a_launcher_killed_before_any_output_leaves_no_failure(box):
    job = box.start("--run-dir", "run", "--nproc", 1, "--", "sh", "-c", "echo > up; exec sleep 3600")
    box.read_when_written("up")
    wait_for(lambda: "sleep" in [child.name() for child in psutil.Process(job.pid).children(recursive=True)])
    kill_launcher_and_all(job)
    result = box.run("diagnose", "run")
    assert result.returncode == 0 and "no failure found" in result.stdout and "was killed" in result.stderr


@pytest.mark.parametrize("source", ["job.log.gz", "-"])
def test_plain_logs_become_reports_and_a_bundle(box, source):
    (box.path / "job.log.gz").write_bytes(gzip.compress(SAMPLE.read_bytes()))
    result = box.run("diagnose", source, "--out", "out", input=SAMPLE.read_text())
    assert result.stdout.endswith("Report  out/report.html\n  Share   out/bundle.tar.gz\n")
    found = box.report("out")["diagnosis"]
    assert (found["cause"], found["rank"]) == ("gpu-oom", 2)
    files = members(box.path / "out/bundle.tar.gz")
    assert files[found["evidence"][0]["source"]] == SAMPLE.read_bytes()
    assert found["summary"].encode() in files["report.md"]
    assert diagnosis(box, "out/bundle.tar.gz") == found

    again = box.run("diagnose", "job.log.gz", "--out", "out")
    assert again.returncode == 2 and "exists already" in again.stderr


def test_logs_of_one_name_stay_apart(box):
    paths = [box.write(f"{node}/out.log", f"this is {node}\n") for node in ("a", "b")]
    assert "no failure found" in box.run("diagnose", *paths, "--out", "out").stdout
    logs = [
        text for name, text in members(box.path / "out/bundle.tar.gz").items() if name.startswith("logs/")
    ]
    assert sorted(logs) == [b"this is a\n", b"this is b\n"]


def test_the_kept_bundle_of_format_1_opens_packed_and_unpacked(box):
    with tarfile.open(KEPT) as tar:
        tar.extractall(box.path, filter="data")
    (box.path / "renamed").write_bytes(gzip.decompress(KEPT.read_bytes()))
    for path in (KEPT, "bundle", "renamed"):
        found = diagnosis(box, path)
        assert (found["cause"], found["rank"], found["victims"]) == ("gpu-oom", 2, [0, 1, 3])


def test_the_verdict_comes_from_the_evidence_and_not_from_the_report(box):
    files = members(KEPT)
    files["report.json"] = files["report.json"].replace(b'"gpu-oom"', b'"a-cause-of-tomorrow"')
    result = box.run("diagnose", pack(box.path / "b.tar.gz", files))
    assert "rank 2 ran out of GPU memory" in result.stdout
    assert "the verdict at the time was unknown" in result.stderr


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "echo 'the bucket is over its quota' >&2; echo bye >&2; exit 1"],
        ["python", "-c", "raise OSError('the bucket is over its quota')"],
    ],
    ids=["unrecognised", "exception"],
)
def test_newer_signatures_do_better_on_an_old_bundle_and_older_ones_no_worse(box, command):
    box.write(
        "new.toml",
        """
        format = 1
        [[signature]]
        id = "bucket"
        cause = "disk-full"
        contains = ["is over its quota"]
        matches = ["the bucket is over its quota"]
        """,
    )
    box.run("--run-dir", "old", "--nproc", 1, "--", *command)
    assert box.report("old")["diagnosis"]["cause"] != "disk-full"
    found = diagnosis(box, "--signatures", "new.toml", "old/bundle.tar.gz")
    assert (found["cause"], found["rank"]) == ("disk-full", 0)
    box.run("--run-dir", "site", "--nproc", 1, "--", *command, env={"SAFELAUNCH_SIGNATURES": "new.toml"})
    assert diagnosis(box, "site/bundle.tar.gz")["cause"] == "disk-full"


def truncated(path):
    path.write_bytes(KEPT.read_bytes()[:5000])


def without_its_last_bytes(path):
    path.write_bytes(KEPT.read_bytes()[:-3])


def with_a_wrong_checksum(path):
    path.write_bytes(KEPT.read_bytes()[:-8] + bytes(8))


def of_a_newer_format(path):
    pack(path, {**members(KEPT), "manifest.json": b'{"format": 2}'})


def of_another_program(path):
    pack(path, {"train.log": b"hello"})


def claiming_a_terabyte(path):
    entry = tarfile.TarInfo("bundle/huge.log")
    entry.size = 1 << 40
    path.write_bytes(gzip.compress(entry.tobuf(tarfile.GNU_FORMAT) + bytes(4096)))


def with_endless_padding(path):
    path.write_bytes(KEPT.read_bytes() + gzip.compress(bytes(1 << 24)) * 1000)


def with_endless_entries(path):
    path.write_bytes(gzip.compress(tarfile.TarInfo("bundle/a").tobuf() * 1000) * 1000)


def with_bottomless_json(path):
    pack(path, {**members(KEPT), "attempt_0/evidence.json": b"[" * 3_000_000})


def with_a_billion_ranks(path):
    files = members(KEPT)
    edit(files, "attempt_0/evidence.json", lambda saved: saved["evidence"].update(world_size=10**9))
    pack(path, files)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: path.write_bytes(b""), "cut short|no safelaunch bundle"),
        (truncated, "cut short"),
        (without_its_last_bytes, "cut short"),
        (with_a_wrong_checksum, "damaged"),
        (of_a_newer_format, "format 2, and this version reads 1; a newer safelaunch"),
        (of_another_program, "no safelaunch bundle"),
        (claiming_a_terabyte, "more than 256 MiB"),
        (with_endless_padding, "more than 256 MiB"),
        (with_endless_entries, "more than 50000 files"),
        (with_bottomless_json, "evidence.json: it passes the limit of 20000000 JSON values"),
        (with_a_billion_ranks, "the limit is 100000"),
    ],
)
def test_a_bad_bundle_gets_one_clear_line(box, make, reason):
    make(box.path / "b.tar.gz")
    result = box.run("diagnose", "b.tar.gz")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f"safelaunch: cannot read b.tar.gz: .*({reason}).*\n", result.stderr)


def test_nothing_is_extracted_and_no_link_or_stray_name_is_passed_on(box):
    box.write("private", "not for sharing")
    link = tarfile.TarInfo("bundle/attempt_0/9/stderr.log")
    link.type, link.linkname = tarfile.SYMTYPE, str(box.path / "private")
    pack(
        box.path / "b.tar.gz",
        {**members(KEPT), "../../stray.log": b"stray"},
        [link, tarfile.TarInfo("/stray")],
    )
    (box.path / "empty").mkdir()
    assert diagnosis(box, "../b.tar.gz", cwd=box.path / "empty", env={"TMPDIR": box.path / "empty"})
    assert os.listdir(box.path / "empty") == []
    box.run("diagnose", "b.tar.gz", "--out", "out")
    assert members(box.path / "out/bundle.tar.gz").keys() == members(KEPT).keys()


def test_a_long_run_keeps_how_its_first_and_last_attempts_were_launched(box):
    box.run("--nproc", 1, "--max-restarts", 42, "--", "false")
    assert [attempt["number"] for attempt in box.report()["attempts"]] == list(range(43))
    with tarfile.open(box.run_dir() / "bundle.tar.gz") as bundle:
        launches = {
            int(member.name.split("attempt_")[1].split("/")[0]): json.load(bundle.extractfile(member))
            for member in bundle
            if member.name.endswith("/launch.json")
        }
    assert sorted(launches) == [*range(20), *range(23, 43)]
    assert all(launch["processes"] for launch in launches.values())
