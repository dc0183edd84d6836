"""Relaunching with real processes, whose workers print what PyTorch would and need no PyTorch."""

import json
import re
import shlex
import signal

import pytest
from harness import BINARY, ROOT, alive

OOM = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 23.6 GiB"

# Logs each start as a line of JSON, and runs out of memory above a batch of 2.
WORKER = f"""
    import argparse, json, os, sys
    parser = argparse.ArgumentParser()
    parser.add_argument("--per_device_train_batch_size", "--bs", type=int, dest="batch", default=8)
    parser.add_argument("--gradient_accumulation_steps", "--acc", type=int, dest="steps", default=1)
    parser.add_argument("--config")
    args, _ = parser.parse_known_args()
    if args.config:
        args.batch = json.load(open(args.config))["train_micro_batch_size_per_gpu"]
    if os.environ.get("RANK", "0") == "0":
        with open("starts", "a") as log:
            print(json.dumps({{"argv": sys.argv[1:], "env": dict(os.environ)}}), file=log)
        if args.batch > 2:
            raise RuntimeError({OOM!r})
"""


def starts(box):
    return [json.loads(line) for line in (box.path / "starts").read_text().splitlines()]


def argvs(box):
    return [" ".join(start["argv"]) for start in starts(box)]


def policy(box, text):
    return box.write("p.toml", "format = 1\n" + text).name


def retry_policy(box, more=""):
    return policy(box, more + "\n[[rule]]\nworker_statuses = 42\nactions = 'retry'\n")


@pytest.mark.parametrize("name", ["auto", "oom", "nccl", "cluster", "debug"])
def test_a_shown_preset_is_a_valid_file(box, name):
    shown = box.run("policy", "show", name).stdout
    assert shown == (ROOT / f"policies/presets/{name}.toml").read_text()
    assert box.run("policy", "check", box.write("p.toml", shown)).returncode == 0


def test_the_examples_in_the_docs_are_valid(box):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/policy-files.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        assert box.run("policy", "check", box.write("p.toml", example)).stderr == ""


@pytest.mark.parametrize(
    "words", [("policy", "check", "p.toml"), ("--policy", "p.toml", "--", "touch", "ran")]
)
def test_a_bad_policy_starts_nothing(box, words):
    policy(box, "[[rule]]\ncauses = 'gpu-omm'\nactions = 'retry'")
    result = box.run(*words)
    assert result.returncode == 2
    assert result.stderr == 'safelaunch: p.toml:3: unknown cause "gpu-omm"; did you mean "gpu-oom"?\n'
    assert [path.name for path in box.path.iterdir()] == ["p.toml"]


def test_a_smaller_batch_is_announced_recorded_and_offered_for_keeps(box):
    box.write("t.py", WORKER)
    result = box.run("--nproc", 2, "--policy", "oom", "t.py", "--per_device_train_batch_size=6", "--lr", 6)
    assert result.returncode == 0, result.stderr
    assert argvs(box)[-1] == "--per_device_train_batch_size=1 --lr 6 --gradient_accumulation_steps=6"
    assert starts(box)[1]["env"]["SAFELAUNCH_BATCH_SIZE"] == "3"
    assert "relaunch 1 of 10, with batch 3 x accumulation 2 (was 6 x 1)" in result.stderr
    assert "--gradient_accumulation_steps=6, --per_device_train_batch_size=1\n\n  Report" in result.stderr
    report = box.report()
    assert (report["outcome"], report["diagnosis"]["cause"]) == ("recovered", "gpu-oom")
    assert [len(attempt["changes"]) for attempt in report["attempts"]] == [0, 1, 1]
    change = report["attempts"][1]["changes"][0]
    assert change["action"] == "smaller-batch"
    assert {"name": "--per_device_train_batch_size", "from": "6", "to": "3"} in change["settings"]


def test_own_names_and_the_policy_can_come_from_variables(box):
    box.write("t.py", WORKER)
    env = {"SAFELAUNCH_POLICY": "oom", "SAFELAUNCH_ACCUM_ARG": "--acc"}
    assert box.run("--batch-arg=--bs", "t.py", "--bs", 4, "--acc", 3, env=env).returncode == 0
    assert argvs(box) == ["--bs 4 --acc 3", "--bs 2 --acc 6"]


def test_a_config_file_is_copied_and_never_touched(box):
    box.write("t.py", WORKER.replace("--per_device_train_batch_size", "--b").replace("--gradient_", "--"))
    text = '{"train_batch_size": 8, "train_micro_batch_size_per_gpu": 4}'
    config = box.write("ds.json", text)
    result = box.run("--policy", "oom", "t.py", "--config", "ds.json")
    assert result.returncode == 0, result.stderr
    assert config.read_text() == text
    assert "train_micro_batch_size_per_gpu: 2 in ds.json" in result.stderr


def test_flags_inside_a_shell_script_are_changed_through_the_probe(box):
    box.write("code/t.py", WORKER.replace('"starts"', '"../starts"'))
    box.write(
        "train.sh",
        """
        cd code
        python -c 'import sys; assert sys.argv[1:] == ["--unrelated"]' --unrelated || exit
        python t.py --per_device_train_batch_size 8 --name "run $(date +%s%N)"
        """,
    )
    result = box.run("--policy", "oom", "--", "bash", "train.sh")
    assert result.returncode == 0, result.stderr
    first, _, last = (start["argv"] for start in starts(box))
    assert last[:3] + last[4:] == [
        "--per_device_train_batch_size",
        "2",
        "--name",
        "--gradient_accumulation_steps",
        "4",
    ]
    assert last[3] != first[3]


def test_a_change_that_does_not_reach_the_script_ends_the_run(box):
    box.write("t.py", WORKER)
    box.write("train.sh", "python t.py --per_device_train_batch_size 8 $(test -e starts && echo --again)")
    result = box.run("--policy", "oom", "--", "bash", "train.sh")
    assert (result.returncode, len(starts(box))) == (1, 2)
    assert "the change did not reach the script" in result.stderr


def test_a_switch_beats_the_shell_scripts_own_export(box):
    box.write(
        "t.py",
        """
        import os
        if os.environ["NCCL_P2P_DISABLE"] != "1":
            raise RuntimeError("NCCL error in: NCCLUtils.cpp:77, unhandled system error, NCCL version 2.21.5")
        """,
    )
    result = box.run("--policy", "nccl", "--", "sh", "-c", "NCCL_P2P_DISABLE=0 python t.py")
    assert result.returncode == 0, result.stderr
    assert "export NCCL_P2P_DISABLE=1\n\n  Report" in result.stderr


def test_without_a_policy_the_verdict_ends_with_a_command_that_works(box):
    box.write("t.py", WORKER)
    result = box.run("--nproc", 2, "t.py", "--per_device_train_batch_size", 4, "--name", "a b")
    assert (result.returncode, len(starts(box))) == (1, 1)
    label, command = result.stderr.splitlines()[-3].split(maxsplit=1)
    assert label == "Try"
    assert box.run(*shlex.split(command)[1:]).returncode == 0
    assert starts(box)[1]["argv"][:4] == ["--per_device_train_batch_size", "2", "--name", "a b"]


def test_a_bug_is_not_retried_and_its_status_can_be_mapped(box):
    box.write("t.py", "raise KeyError('label')")
    result = box.run("--policy", policy(box, "extends = 'auto'\nexit_status.python-exception = 70"), "t.py")
    assert result.returncode == box.report()["exit_status"] == 70
    assert len(box.report()["attempts"]) == 1
    assert "does not relaunch after python-exception" in result.stderr


@pytest.mark.parametrize("cap", [0, 1])
def test_max_restarts_caps_a_policy(box, cap):
    box.write("t.py", WORKER)
    result = box.run("--policy", "oom", "--max-restarts", cap, "t.py", "--per_device_train_batch_size", 64)
    assert (result.returncode, len(starts(box))) == (1, cap + 1)


def test_the_same_failure_twice_ends_the_run_and_the_old_processes_are_gone_between(box):
    box.write(
        "job.sh",
        """
        if [ -e helper ] && kill -0 "$(cat helper)" 2>/dev/null; then exit 7; fi
        setsid sleep 1000 & echo $! > helper
        exit 42
        """,
    )
    result = box.run("--policy", retry_policy(box), "--", "sh", "job.sh")
    assert (result.returncode, len(box.report()["attempts"])) == (42, 2)
    assert "failed in the same way again" in result.stderr


def test_hooks_get_the_report_and_cannot_hold_the_job_up(box):
    hooks = """
        [[hook]]
        on = ["relaunch", "recovered", "failed"]
        command = 'cp "$1" "$SAFELAUNCH_EVENT.json"; echo "hook saw $SAFELAUNCH_CAUSE"'
        timeout = "5m"
        [[hook]]
        on = "relaunch"
        command = ["no-such-program"]
        [[hook]]
        on = "relaunch"
        command = "setsid sleep 1000 & echo $! > left; exit 3"
        timeout = "5m"
        [[hook]]
        on = "recovered"
        command = "sleep 1000"
        timeout = 0.1
    """
    result = box.run(
        "--policy", retry_policy(box, hooks), "--", "sh", "-c", "test -e relaunch.json || exit 42"
    )
    assert result.returncode == 0, result.stderr
    assert json.loads((box.path / "relaunch.json").read_text())["attempts"][0]["diagnosis"]
    assert json.loads((box.path / "recovered.json").read_text())["outcome"] == "recovered"
    assert not (box.path / "failed.json").exists()
    assert not alive(int((box.path / "left").read_text()))
    for expected in ("hook saw unknown", "could not start", "exited with status 3", "was killed after 0.1 s"):
        assert expected in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    "waiting",
    [
        "backoff = {initial = '1h', longest = '1h'}",
        "[[hook]]\non = 'relaunch'\ncommand = 'sleep 3600'\ntimeout = '1h'",
    ],
)
def test_a_signal_between_attempts_ends_the_run(box, waiting):
    launcher = box.start("--policy", retry_policy(box, waiting), "--", "sh", "-c", "exit 42")
    assert "relaunch 1 of 3" in launcher.stderr.readline()
    launcher.send_signal(signal.SIGTERM)
    assert box.finish(launcher).returncode == 128 + signal.SIGTERM
    assert (box.report()["outcome"], len(box.report()["attempts"])) == ("interrupted", 1)


def test_an_inner_safelaunch_leaves_relaunching_to_the_outer(box):
    box.write("t.py", WORKER)
    box.write(
        "train.sh",
        f"{BINARY} --run-dir inner --max-restarts 3 --nproc 2 t.py --per_device_train_batch_size 4",
    )
    result = box.run("--", "sh", "train.sh", env={"SAFELAUNCH_POLICY": "oom"})
    assert result.returncode == 0, result.stderr
    assert [start["argv"][1] for start in starts(box)] == ["4", "2"]


def test_checkpoints_that_cannot_be_resumed_stop_the_run(box):
    command = ("--", "sh", "-c", "mkdir -p $2; echo x >> $2/weights.pt; exit 42", "job", "--save_dir", "out")
    result = box.run("--policy", retry_policy(box), *command)
    assert "starting over could overwrite them" in result.stderr
    assert (box.path / "out/weights.pt").read_text() == "x\n"
    result = box.run("--policy", retry_policy(box, "resume.allow_start_over = true"), *command)
    assert "from the start, as the policy allows" in result.stderr
    assert (box.path / "out/weights.pt").read_text() == "x\n" * 3


def test_a_policys_hang_timeout_stops_a_hung_job_for_a_retry(box):
    box.write("t.py", "import os, time\nif os.environ['TORCHELASTIC_RESTART_COUNT'] == '0': time.sleep(1000)")
    hang = policy(box, "hang_timeout = 5\n[[rule]]\ncauses = 'hang'\nactions = 'retry'")
    assert box.run("--policy", hang, "t.py").returncode == 0
    assert (box.report()["outcome"], box.report()["diagnosis"]["cause"]) == ("recovered", "hang")


def test_a_word_that_may_be_the_batch_or_a_flags_value_stops_the_change(box):
    box.write("t.py", WORKER)
    result = box.run("--policy", "oom", "t.py", "--use_fast", "per_device_train_batch_size=8")
    assert (result.returncode, len(starts(box))) == (1, 1)
    assert "is a setting or the value of --use_fast" in " ".join(result.stderr.split())
