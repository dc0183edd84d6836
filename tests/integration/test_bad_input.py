"""Each parser names its limit and keeps its status, and no file that is read during a run ends the job."""

import contextlib
import json
import os
import socket
import threading

import pytest
from bundles import KEPT, diagnosis, holders, members, pack, shared

DEEP = "[" * 200_000 + "]" * 200_000
OOM = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 23.6 GiB"
KEY = ".".join("a" * 100_000)
BAD_TOML = {
    "key": (f"{KEY} = 1", "too many parts; the limit is 32"),
    "quoted key": ("'a'." * 50_000 + "a = 1", "too many parts; the limit is 32"),
    "table": (f"[{KEY}]", "too many parts; the limit is 32"),
    "list of tables": (f"[[{KEY}]]", "too many parts; the limit is 32"),
    "inline key": (f"a = {{ {KEY} = 1 }}", "too many parts; the limit is 32"),
    "lists": ("a = " + "[" * 100_000, "nested too deeply; the limit is 32"),
    "inline tables": ("a = " + "{ a.a.a = " * 20_000, "nested too deeply; the limit is 32"),
}


@pytest.mark.parametrize("kind", BAD_TOML)
def test_deep_toml_starts_nothing(box, kind):
    text, limit = BAD_TOML[kind]
    box.write("bad.toml", f"format = 1\n{text}\n")
    box.write("child.toml", "format = 1\nextends = 'bad.toml'")
    for result in (
        box.run("policy", "check", "bad.toml"),
        box.run("--policy", "child.toml", "--", "touch", "ran"),
        box.run("diagnose", "--signatures", "bad.toml", "-"),
        box.run("--", "touch", "ran", env={"SAFELAUNCH_SIGNATURES": "bad.toml"}),
    ):
        assert result.returncode == 2 and result.stderr.startswith("safelaunch: bad.toml:2: ")
        assert limit in result.stderr
    assert not (box.path / "ran").exists()


def test_endless_toml_is_refused_with_its_limit(box):
    for words, limit in ((["policy", "check"], "256 KiB"), (["diagnose", "-", "--signatures"], "1 MiB")):
        result = box.run(*words, "/dev/zero")
        assert result.returncode == 2 and limit in result.stderr


BAD_CONFIGS = {
    "deep": (DEEP, "the limit is 64 levels"),
    "large": (json.dumps({"a": "x" * (1 << 20)}), "1 MiB, which is the limit"),
    "long names": (f'{{"{"k" * 1000}":' * 60 + "{" + '"a":1,' * 150_000 + '"b":1' + "}" * 61, "16 MiB"),
}


@pytest.mark.parametrize("kind", BAD_CONFIGS)
def test_a_config_past_a_limit_is_left_alone(box, kind):
    text, limit = BAD_CONFIGS[kind]
    box.write("c.json", text)
    box.write("t.py", f"import sys; sys.exit({OOM!r} if len(sys.argv) > 2 else 0)")
    assert box.run("--policy", "auto", "t.py", "c.json").returncode == 0
    box.write("p.toml", "format = 1\n[[rule]]\ncauses = 'gpu-oom'\nactions = 'smaller-batch'")
    result = box.run("--policy", "p.toml", "--run-dir", "run", "t.py", "c.json", "fail")
    assert result.returncode == 1 and limit in result.stderr
    assert diagnosis(box, "run/bundle.tar.gz")["cause"] == "gpu-oom"


def test_a_config_with_surrogates_is_read_and_keeps_them(box):
    config = {"note": "\U0001f680 \udcff", "per_device_train_batch_size": 8, "gradient_accumulation_steps": 1}
    box.write("c.json", json.dumps(config))
    box.write(
        "t.py",
        f"""
        import json, sys
        config = json.load(open(sys.argv[1]))
        if config["per_device_train_batch_size"] == 8:
            raise RuntimeError({OOM!r})
        print(json.dumps(config["note"]))
        """,
    )
    result = box.run("--policy", "oom", "t.py", "c.json")
    assert (result.returncode, json.loads(result.stdout)) == (0, config["note"])


def test_a_file_that_is_all_secrets_leaves_the_verdict_and_the_bundle(box):
    box.write("c.yaml", "".join(f"u{number}_password: Zq{number * 7919:x}xQ7\n" for number in range(30_000)))
    box.write(".env", "".join(f"V{number}=Zq{number * 7919:x}xR8\n" for number in range(40_000)))
    result = box.run("--", "sh", "-c", "echo token=Zebra4Zebra; exit 3", "c.yaml")
    assert result.returncode == 3 and holders(shared(box.run_dir()), "Zebra4Zebra") == []


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/zero")])
def test_what_is_no_file_in_a_files_place_holds_nothing_up(box, make):
    for name in ("c.yaml", "c.toml", ".env", "nccl.conf", "passed-on.json", "error", "out/ckpt.pt"):
        (box.path / name).parent.mkdir(exist_ok=True)
        make(box.path / name)
    box.write(
        "t.py",
        f"""
        import os
        if os.path.lexists("error"):
            os.rename("error", os.environ["TORCHELASTIC_ERROR_FILE"])
        os.utime("out/ckpt.pt", follow_symlinks=False)
        raise RuntimeError({OOM!r})
        """,
    )
    result = box.run(
        *("--policy", "oom", "t.py", "c.yaml", "c.toml", "--out_dir", "out", "--micro_bsz", 2),
        env={"NCCL_CONF_FILE": "nccl.conf", "TORCHELASTIC_ERROR_FILE": "passed-on.json"},
    )
    assert result.returncode == 1
    assert diagnosis(box, box.run_dir() / "bundle.tar.gz")["cause"] == "gpu-oom"


def fail_with_error_file(box, text):
    box.write("error", text)
    command = ("sh", "-c", 'cp error "$TORCHELASTIC_ERROR_FILE"; exit 1')
    result = box.run("--nproc", 1, "--", *command, env={"TORCHELASTIC_ERROR_FILE": "passed-on.json"})
    assert result.returncode == 1 and (box.run_dir() / "bundle.tar.gz").exists()
    return result.stderr, json.loads((box.path / "passed-on.json").read_text())["message"]


@pytest.mark.parametrize("kind", ["deep", "large"])
def test_an_error_file_past_a_limit_costs_one_line(box, kind):
    text, limit = BAD_CONFIGS[kind]
    said, passed_on = fail_with_error_file(box, f'{{"message": {text}}}')
    assert said.count(limit) == 1 and passed_on["errorCode"] == 1


def test_an_error_file_with_a_lone_surrogate_is_read(box):
    said, passed_on = fail_with_error_file(box, json.dumps({"message": {"message": "KeyError: 'caf\udce9'"}}))
    assert passed_on["message"] == "KeyError: 'caf\ufffd'" and "KeyError" in said


@pytest.mark.parametrize(
    ("line", "words"), [("[" * 4000, "64 levels"), ("x" * 5000, "4096 bytes"), ("{}", "is ignored")], ids=len
)
def test_a_bad_line_for_the_timers_costs_no_other_line(box, line, words):
    box.write(
        "t.py",
        f"""
        import json, os, time
        timer = {{"pid": os.getpid(), "scope_id": "caf\\udce9", "expiration_time": 1, "signal": 9}}
        with open(os.environ["TORCHELASTIC_TIMER_FILE"], "w") as fifo:
            fifo.write({line!r} + "\\n" + json.dumps(timer) + "\\n")
        time.sleep(9999)
        """,
    )
    result = box.run("t.py", env={"TORCHELASTIC_ENABLE_FILE_TIMER": 1})
    assert words in result.stderr and "the timer 'caf\ufffd'" in result.stderr


@pytest.mark.parametrize(
    ("text", "limit"), [(f'{{"format": {DEEP}}}', "64 levels"), (" " * (9 << 20), "8 MiB")], ids=len
)
def test_a_requeue_record_past_a_limit_is_set_aside(box, text, limit):
    box.write("p.toml", "format = 1\nexit_status.gpu-oom = 75")
    script = f"test -e again || {{ echo '{OOM}' >&2; exit 1; }}"
    launch = ("--policy", "p.toml", "--state-dir", "state", "--", "sh", "-c", script)
    assert box.run(*launch).returncode == 75
    (record,) = box.path.glob("state/*.ledger")
    record.write_text(text)
    box.write("again", "")
    result = box.run(*launch)
    assert result.returncode == 0 and limit in result.stderr


def with_field(text, value):
    return b'{"later": ' + value.encode() + b"," + text.lstrip()[1:]


@pytest.mark.parametrize("name", ["manifest.json", "report.json", "attempt_0/evidence.json"])
def test_json_in_a_bundle_may_hold_a_lone_surrogate_and_may_not_be_deep(box, name):
    files = members(KEPT)
    pack(box.path / "odd.tar.gz", {**files, name: with_field(files[name], r'"\udcff"')})
    assert diagnosis(box, "odd.tar.gz") == diagnosis(box, KEPT)
    pack(box.path / "deep.tar.gz", {**files, name: with_field(files[name], DEEP)})
    result = box.run("diagnose", "deep.tar.gz")
    assert result.returncode == 1 and f"{name}: it is nested too deeply; the limit is 64" in result.stderr


def test_a_deep_launch_file_is_not_passed_on(box):
    files = members(KEPT)
    name = "attempt_0/launch.json"
    pack(box.path / "deep.tar.gz", {**files, name: with_field(files[name], DEEP)})
    assert box.run("diagnose", "deep.tar.gz", "--anonymize", "--out", "out").returncode == 0
    assert json.loads(shared(box.path / "out")[name]) == {}


def test_status_names_the_limits_of_a_report(box):
    report = members(KEPT)["report.json"]
    file = box.write("run/report.json", "")
    file.write_bytes(with_field(report, r'"\udcff"'))
    assert box.run("status", "run").returncode == 0
    file.write_bytes(with_field(report, DEEP))
    deep = box.run("status", "run")
    os.truncate(file, 1 << 40)
    large = box.run("status", "run")
    file.unlink()
    assert (deep.returncode, large.returncode) == (2, 2)
    assert "64 levels" in deep.stderr and "256 MiB" in large.stderr


@pytest.mark.parametrize(
    ("length", "body", "limit"),
    [(len(DEEP), DEEP, "64 levels"), (1 << 40, "{}", "2 GiB")],
    ids=["deep", "large"],
)
def test_an_answer_in_etcds_place_that_is_past_a_limit(box, length, body, limit):
    def answer(server):
        while True:
            with contextlib.suppress(ConnectionError), server.accept()[0] as caller:
                caller.recv(65536)
                head = f"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}"
                caller.sendall(f"{head}\r\n\r\n{body}".encode())
                caller.recv(1)

    server = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=answer, args=[server], daemon=True).start()
    where = ("--rdzv-backend", "etcd", "--rdzv-endpoint", f"127.0.0.1:{server.getsockname()[1]}")
    result = box.run("--nnodes", 2, *where, "--rdzv-conf", "timeout=0.1", "--", "true")
    assert result.returncode == 1 and limit in result.stderr
