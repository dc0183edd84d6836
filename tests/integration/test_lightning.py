"""Stock Lightning resumes with no change to the script, and reaches the weights of a run without a fault."""

import sys

import pytest
from test_recovery import JOBS, actions, quick_policy, result_in

pytestmark = pytest.mark.torch
extended = pytest.mark.extended

LIT = JOBS / "lit.py"
WRAPPED = ("--", sys.executable)


@pytest.mark.parametrize(
    ("launch", "flags", "saved_at"),
    [
        pytest.param((), (), 5, id="after-an-epoch"),
        pytest.param(WRAPPED, ("--devices", 2, "--save_every", 7), 7, id="its-own-ranks-in-an-epoch"),
        pytest.param((), ("--save_every", 7, "--out_of_memory"), 7, id="half-the-batch-in-an-epoch"),
        pytest.param(WRAPPED, (), 5, id="wrapped", marks=extended),
        pytest.param(("--nproc", 2), ("--devices", 2), 5, id="our-ranks", marks=extended),
        pytest.param((), ("--out_of_memory",), 5, id="half-the-batch", marks=extended),
        pytest.param((), ("--save_every", 5), 5, id="at-an-epochs-last-step", marks=extended),
        pytest.param((), ("--save_every", 5, "--out_of_memory"), 5, id="both", marks=extended),
    ],
)
def test_it_goes_on_from_its_newest_checkpoint(box, launch, flags, saved_at):
    assert box.run(LIT, "--out", "calm", *flags, program=(sys.executable,)).returncode == 0
    result = box.run("--policy", quick_policy(box), *launch, LIT, "--out", "out", "--fails_in", 9, *flags)
    assert result.returncode == 0, result.stderr
    report = box.report()
    assert actions(report) == [[], ["smaller-batch" if "--out_of_memory" in flags else "retry", "resume"]]
    assert [(one["first_step"], one["last_step"]) for one in report["attempts"]] == [
        (1, 8),
        (saved_at + 1, 15),
    ]
    assert report["diagnosis"]["step"] == 9
    assert len(report["diagnosis"]["batch"]["indices"]) == 4
    calm, recovered = result_in(box.path / "calm"), result_in(box.path / "out")
    assert recovered["steps"] == [saved_at + 1, 15]
    assert recovered["weights"] == pytest.approx(calm["weights"], abs=1e-6)
