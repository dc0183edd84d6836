"""A verdict names the step, the batch and the newest checkpoint, and recording them changes nothing."""

import json
import re
import sys

import pytest
from nodes import JOBS, start_static
from test_checkpoints import verdict
from test_recovery import TRANSFORMERS, quick_policy

pytestmark = pytest.mark.torch

BAD_LABEL = JOBS / "bad_label.py"
SHAPES = {"tokens": [4, 90], "labels": [4]}


@pytest.mark.parametrize(
    ("flags", "step", "saved_at"),
    [
        ([], 40, 36),
        (["--workers", 2, "--accumulation", 3, "--fault", "kill"], 14, 12),
        (["--subset", "--workers", 1], 15, 12),
    ],
    ids=["plain", "killed-with-workers-and-accumulation", "subset"],
)
def test_a_bad_label_leads_to_its_sample(box, flags, step, saved_at):
    result = box.run("--nproc", 2, BAD_LABEL, *flags)
    report = box.report()
    diagnosis = report["diagnosis"]
    assert (diagnosis["rank"], diagnosis["step"]) == (1, step), result.stderr
    assert (diagnosis["batch"]["indices"], diagnosis["batch"]["shapes"]) == ([313, 315, 317, 319], SHAPES)
    assert report["checkpoint"] == {"path": f"step-{saved_at}.pt", "step": saved_at}
    assert (report["attempts"][0]["first_step"], report["attempts"][0]["last_step"]) == (1, step - 1)

    bundle = box.run_dir() / "bundle.tar.gz"
    for text in (verdict(result), " ".join(box.run("diagnose", bundle).stdout.split())):
        assert f" in step {step} " in text
        assert "samples 313, 315, 317 and 319; tokens 4 x 90 (usually 4 x 10)" in text
        assert f"Saved step-{saved_at}.pt" in text
    again = json.loads(box.run("diagnose", "--json", bundle).stdout)
    assert (again["diagnosis"], again["checkpoint"]) == (diagnosis, report["checkpoint"])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_sample_that_cannot_be_loaded_is_named(box, workers):
    result = box.run(BAD_LABEL, "--fault", "loading", "--workers", workers)
    assert "DataLoader was fetching samples 312, 313, 314 and 315" in verdict(result)


@pytest.mark.parametrize("python", TRANSFORMERS)
def test_a_trainer_that_fetches_a_whole_step_ahead_has_the_batch_in_use_named(box, python):
    result = box.run("--nproc", 2, "--", python, BAD_LABEL, "--trainer", "--accumulation", 3, "--workers", 1)
    report = box.report()
    diagnosis = report["diagnosis"]
    assert 313 in diagnosis["batch"]["indices"], result.stderr
    assert (len(diagnosis["batch"]["indices"]), diagnosis["batch"]["shapes"]) == (4, SHAPES)
    assert f" in step {diagnosis['step']} of 17 " in verdict(result)
    saved_at = (diagnosis["step"] - 1) // 6 * 6
    assert report["checkpoint"] == (
        {"path": f"out/checkpoint-{saved_at}", "step": saved_at} if saved_at else None
    )


def test_every_node_tells_of_the_culprits_batch_and_of_another_nodes_checkpoint(box):
    job = start_static(box, [1, 1], script=(BAD_LABEL,))
    report = job.agree(1)
    assert (report["diagnosis"]["step"], report["diagnosis"]["batch"]["indices"][0]) == (40, 313)
    assert report["checkpoint"]["step"] == 36
    assert "step-36.pt" in job.nodes[1].verdict()


def test_results_random_numbers_and_compiled_graphs_are_those_of_plain_python(box):
    box.write(
        "t.py",
        """
        import hashlib, inspect, random, torch
        torch.manual_seed(0), random.seed(0)
        graphs = []
        def count(graph, _inputs):
            graphs.append(len(graph.graph.nodes))
            return graph
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
        optimizer = torch.optim.AdamW(model.parameters())
        forward = torch.compile(model, backend=count, fullgraph=True)
        compiled_step = torch.compile(lambda: optimizer.step(), backend=count)
        for step, workers in (optimizer.step, 0), (optimizer.step, 1), (compiled_step, 0):
            for batch in torch.utils.data.DataLoader(torch.randn(16, 4), 4, True, num_workers=workers):
                forward(batch).square().mean().backward()
                step()
        torch.save([model.state_dict(), optimizer.state_dict(), torch.get_rng_state()], "all.pt")
        print(hashlib.sha256(open("all.pt", "rb").read()).hexdigest(), random.random())
        print([inspect.getfullargspec(each).args for each in (torch.load, torch.nn.BatchNorm1d)])
        print(graphs, sum(torch._dynamo.utils.counters["graph_break"].values()))
        """,
    )
    plain = box.run("t.py", program=(sys.executable,), env={"OMP_NUM_THREADS": 1})
    ours = box.run("--policy", "auto", "t.py", env={"OMP_NUM_THREADS": 1})
    assert (ours.returncode, ours.stdout) == (0, plain.stdout), ours.stderr
    assert re.sub(r"\d", "", ours.stderr) == re.sub(r"\d", "", plain.stderr)


def test_an_error_in_an_adapter_switches_only_that_one_off(box):
    box.write(
        "t.py",
        """
        import torch
        class Shy(torch.Tensor):
            @property
            def is_nested(self):
                raise KeyError("do not look")
        weight = torch.nn.Parameter(torch.ones(1))
        optimizer = torch.optim.SGD([weight], lr=0.1)
        for batch in torch.utils.data.DataLoader(range(6), 2, collate_fn=Shy):
            optimizer.step()
        raise ValueError("the script's own")
        """,
    )
    result = box.run("t.py")
    report = box.report()
    assert "do not look" not in result.stderr
    assert (report["diagnosis"]["step"], report["diagnosis"]["batch"]) == (4, None)
    assert report["attempts"][0]["ranks"][0]["adapters_off"] == {"loaders": "KeyError: 'do not look'"}


SHRINKING = """
    import argparse, sys, torch
    parser = argparse.ArgumentParser()
    parser.add_argument(sys.argv[3], type=int, dest="batch")
    parser.add_argument("--grad_accum", type=int)
    parser.add_argument("--flaw", default="")
    args = parser.parse_args()
    norm = torch.nn.BatchNorm1d(2).train(args.flaw == "batch-norm")
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), norm)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    accumulation = 1 if args.flaw == "ignores-accumulation" else args.grad_accum
    for number, batch in enumerate(torch.utils.data.DataLoader(torch.randn(60, 2), args.batch), 1):
        if number == 4 and args.batch > 4:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        model(batch).sum().backward()
        if number % accumulation == 0:
            optimizer.step()
            if args.batch == 4:
                torch.save(model.state_dict(), "last.pt")
"""


@pytest.mark.parametrize(
    ("flags", "policy", "reason"),
    [
        (["--micro_bsz", 8], "", None),
        (["--batch_size", 8], "", "say so with --batch-arg=--batch_size"),
        (["--micro_bsz", 8, "--flaw", "ignores-accumulation"], "", "a step now takes 4 samples on each rank"),
        (["--micro_bsz", 8, "--flaw", "ignores-accumulation"], "batch.allow_smaller_global = true", None),
        (["--micro_bsz", 8, "--flaw", "batch-norm"], "", "the model trains BatchNorm"),
        (["--micro_bsz", 8, "--flaw", "batch-norm"], "lift_vetoes = 'batch-norm'", None),
    ],
)
def test_a_smaller_batch_keeps_the_experiment_or_saves_nothing(box, flags, policy, reason):
    box.write("t.py", SHRINKING)
    result = box.run("--policy", quick_policy(box, policy), "t.py", "--grad_accum", 1, *flags)
    assert (result.returncode, (box.path / "last.pt").exists()) == ((1, False) if reason else (0, True))
    assert reason is None or reason in verdict(result)
    assert box.report()["diagnosis"]["cause"] == "gpu-oom"


def test_tensors_are_named_in_each_kind_of_batch(box):
    box.write(
        "t.py",
        """
        import collections, numpy, torch
        Pair = collections.namedtuple("Pair", "left right")
        one, nested = torch.ones(2, 3), torch.nested.nested_tensor([torch.ones(1), torch.ones(2)])
        batch = [collections.UserDict(ids=one), Pair(torch.tensor(1), "text"), {7: one, "\\udcff": one}]
        sampler, collate = [list(numpy.arange(5, 7))], lambda _: [*batch, nested, None]
        for _ in torch.utils.data.DataLoader(range(9), batch_sampler=sampler, collate_fn=collate):
            raise ValueError
        """,
    )
    box.run("t.py")
    batch = box.report()["diagnosis"]["batch"]
    assert batch["indices"] == [5, 6]
    assert batch["shapes"] == {"0.ids": [2, 3], "1.left": [], "2.0": [2, 3], "2.1": [2, 3]}


def test_fewer_workers_never_reorder_an_iterable_dataset(box):
    box.write(
        "t.py",
        """
        import sys, torch
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(range(4))
        for _ in torch.utils.data.DataLoader(Stream(), num_workers=int(sys.argv[2])):
            raise MemoryError
        """,
    )
    result = box.run("--policy", "oom", "t.py", "--num_workers", 2)
    assert len(box.report()["attempts"]) == 1
    assert "would change the data's order" in verdict(result)


LOOP = """
    import sys, threading, torch
    from torch.utils.data import DataLoader
    model = torch.nn.Linear(1, 1)
    def adam():
        return torch.optim.Adam(model.parameters())
    first, second = adam(), adam()
    exec(sys.argv[1])
    for step, _ in enumerate(eval(sys.argv[2]), 1):
        if step == 7:
            raise ValueError
        exec(sys.argv[3])
"""
ONE_LOADER = "DataLoader(range(9))"
PREPARE_FOR_LOADING = "import torch.distributed.checkpoint.state_dict as s; s.get_state_dict(model, first)"


@pytest.mark.parametrize(
    ("before", "batches", "each_step", "step", "indices"),
    [
        ("", ONE_LOADER, "first.step(); second.step()", 7, [6]),
        ("", ONE_LOADER, "(first if step < 4 else second).step()", 7, [6]),
        ("", ONE_LOADER, "first.step(); second.step(); step % 2 or first.step()", None, [6]),
        (PREPARE_FOR_LOADING, ONE_LOADER, "first.step()", 7, [6]),
        ("", f"zip({ONE_LOADER}, {ONE_LOADER})", "first.step()", 7, None),
        ("", ONE_LOADER, f"first.step(); next(iter({ONE_LOADER}))", 7, [6]),
    ],
    ids=["in turns", "a new phase", "no order", "a step of torch's own", "two loaders", "a preview"],
)
def test_a_step_or_a_batch_is_right_or_unknown(box, before, batches, each_step, step, indices):
    box.run(box.write("t.py", LOOP), before, batches, each_step)
    diagnosis = box.report()["diagnosis"]
    assert diagnosis["summary"].count("ValueError") == 1
    assert (diagnosis["step"], diagnosis["batch"] and diagnosis["batch"]["indices"]) == (step, indices)


def test_what_another_thread_saves_may_be_of_an_earlier_step(box):
    save = (
        "t = threading.Thread(target=torch.save, args=[model.state_dict(), 'last.pt']); t.start(); t.join()"
    )
    box.run(box.write("t.py", LOOP), "", ONE_LOADER, f"first.step(); {save}")
    assert box.report()["checkpoint"] == {"path": "last.pt", "step": None}
