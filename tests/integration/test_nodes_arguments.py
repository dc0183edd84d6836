"""A relaunch changes all nodes alike, also where their arguments differ."""

import pytest
from nodes import static_job

BATCH = "--per_device_train_batch_size 8 --gradient_accumulation_steps 1"
HALVED = "--per_device_train_batch_size 4 --gradient_accumulation_steps 2"

# Rank 1 runs out of memory above a batch of 4, once both have started.
SCRIPT = """
    import argparse, json, os, sys, time
    parser = argparse.ArgumentParser()
    default = os.getenv("DEFAULT_BATCH")
    parser.add_argument("--per_device_train_batch_size", type=int, dest="batch", default=default)
    parser.add_argument("--gradient_accumulation_steps", type=int)
    parser.add_argument("--config")
    args, _ = parser.parse_known_args()
    batch = args.batch or json.load(open(args.config))["per_device_train_batch_size"]
    if "JOINS" in os.environ:
        import torch.distributed
        torch.distributed.init_process_group("gloo")
    print("trains with", batch, *sys.argv[1:], flush=True)
    open(f"../started-{os.environ['RANK']}", "w").close()
    while not os.path.exists("../started-0"):
        time.sleep(0.01)
    if batch > 4 and os.environ["RANK"] == "1":
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")
"""


def start(box, arguments, in_a_shell_script, env=None):
    script = box.write("t.py", SCRIPT)
    job = static_job(box, 2, "--policy", "oom")
    for index, words in enumerate(arguments):
        job.script = [script, *words.split()]
        if in_a_shell_script:
            job.script = ["--no-python", "bash", box.write(f"n{index}/t.sh", f"python {script} {words}")]
        job.start(f"n{index}", "--node-rank", index, env=env)
    return job


def trainings(node):
    return [line[len("trains with ") :] for line in node.output().splitlines() if "trains with " in line]


@pytest.mark.parametrize("in_a_shell_script", [False, True])
@pytest.mark.parametrize(
    "extras",
    [
        ("--hub_token only-this-node", "--quiet"),
        ("--node_rank 0", "--node_rank 1"),
        ("--db_password train", "--api_keys first-key second-key --db_password train"),
    ],
)
def test_each_node_changes_its_own_arguments(box, extras, in_a_shell_script):
    job = start(box, [f"{extra} {BATCH}" for extra in extras], in_a_shell_script)
    assert job.agree(0)["outcome"] == "recovered"
    assert [trainings(node) for node in job.nodes] == [
        [f"8 {extra} {BATCH}", f"4 {extra} {HALVED}"] for extra in extras
    ]


@pytest.mark.parametrize("in_a_shell_script", [False, True])
def test_each_node_changes_its_own_config_file(box, in_a_shell_script):
    for index in range(2):
        box.write(f"n{index}/own-{index}.json", '{"per_device_train_batch_size": 8}')
    job = start(box, ["--config own-0.json", "--config own-1.json"], in_a_shell_script)
    assert job.agree(0)["outcome"] == "recovered"
    assert [[line.split()[0] for line in trainings(node)] for node in job.nodes] == [["8", "4"]] * 2


def test_nodes_with_different_batches_get_no_common_one(box):
    job = start(box, [BATCH.replace("8", "16"), BATCH], False)
    report = job.agree(1)
    assert len(report["attempts"]) == 1 and 'veto "unequal-batches"' in report["stop_reason"]


def test_a_setting_after_a_switch_is_not_hidden_from_the_policy(box):
    arguments = "--use_auth_token per_device_train_batch_size=8"
    job = start(box, [arguments] * 2, True, env={"DEFAULT_BATCH": 8})
    report = job.agree(1)
    assert len(report["attempts"]) == 1 and "is a setting or the value of" in report["stop_reason"]


@pytest.mark.torch
def test_a_node_that_the_change_cannot_reach_does_not_train(box):
    arguments = [f"{BATCH} $(test -e ../started-0 && echo --again)", BATCH]
    job = start(box, arguments, True, env={"JOINS": 1})
    assert "the script on n0 has other arguments" in job.agree(1)["stop_reason"]
    assert [len(trainings(node)) for node in job.nodes] == [1, 1]
