"""What `safelaunch doctor` runs in the job's own Python.

usage: glance | facts | allreduce RANK RANKS STORE_FILE
"""

from __future__ import annotations

import sys

# Under -c the working directory comes first on the path, and nothing in it should run here.
if "" in sys.path:
    sys.path.remove("")

import contextlib
import importlib
import importlib.util
import json
import os
import signal
import time
import warnings
from typing import Any, Callable

ELEMENTS = 1 << 23
TIMED_REPEATS = 10


def say(line: str) -> None:
    print(f"\nselftest: {line}", flush=True)


def tell(**facts: object) -> None:
    """Facts go out as they are learnt, so that a crash or a hang loses only the later ones."""
    say("facts " + json.dumps({name: value for name, value in facts.items() if value is not None}))


def attempt(get: Callable[[], object]) -> object:
    try:
        return get()
    except Exception:
        return None


def end_with_the_doctor() -> None:
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        pr_set_pdeathsig = 1
        ctypes.CDLL(None).prctl(pr_set_pdeathsig, signal.SIGKILL)


def glance() -> bool:
    """Reads torch's version file, which takes a hundredth of the time of an import."""
    spec = importlib.util.find_spec("torch")
    found = spec is not None and spec.origin is not None
    tell(python=sys.executable, python_version=sys.version.split()[0], installed=found)
    if spec is None or spec.origin is None:
        return False
    names: dict[str, Any] = {}
    with contextlib.suppress(Exception), open(
        os.path.join(os.path.dirname(spec.origin), "version.py")
    ) as file:
        exec(file.read(), names)
        tell(version=names["__version__"], cuda=names.get("cuda"), hip=names.get("hip"))
    return True


def tell_loaded_nccl() -> None:
    import ctypes

    with open("/proc/self/maps") as maps:
        paths = [line.split(None, 5)[-1].strip() for line in maps if "/libnccl.so" in line]
    if paths:
        code = ctypes.c_int()
        ctypes.CDLL(paths[0]).ncclGetVersion(ctypes.byref(code))
        minor_base = 10000 if code.value >= 20900 else 1000
        version = [code.value // minor_base, code.value % minor_base // 100, code.value % 100]
        tell(nccl_path=paths[0], nccl_loaded=version)


def facts() -> None:
    if not glance():
        return
    try:
        torch: Any = importlib.import_module("torch")
    except Exception as error:
        tell(import_error=f"{type(error).__name__}: {error}")
        return
    tell(
        imported=True,
        version=str(torch.__version__),
        cuda=attempt(lambda: torch.version.cuda),
        hip=attempt(lambda: torch.version.hip),
        architectures=attempt(lambda: torch._C._cuda_getArchFlags().split()),
        has_nccl=attempt(lambda: bool(torch.distributed.is_nccl_available())),
        nccl_built=attempt(lambda: [int(part) for part in torch.cuda.nccl.version()[:3]]),
    )
    attempt(tell_loaded_nccl)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = bool(torch.cuda.is_available())
    tell(cuda_available=available, cuda_warning=str(caught[0].message) if caught else None)


def all_reduce(rank: int, ranks: int, store_file: str, backend: str, device_name: str) -> None:
    torch: Any = importlib.import_module("torch")
    distributed: Any = importlib.import_module("torch.distributed")
    device = torch.device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    distributed.init_process_group(backend, init_method=f"file://{store_file}", rank=rank, world_size=ranks)

    # Small whole numbers, whose sums are exact in any order.
    base = (torch.arange(ELEMENTS, dtype=torch.int32) % 251).float()
    values = (base + rank + 1).to(device)
    distributed.all_reduce(values)
    wrong = int((values.cpu() != base * ranks + ranks * (ranks + 1) // 2).sum())
    if wrong:
        raise RuntimeError(f"{wrong} of {ELEMENTS} values are wrong")

    def seconds_for(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            distributed.all_reduce(values)
        values[0].item()  # Waits for the GPU.
        return time.perf_counter() - start

    seconds_for(1)  # Brings the ranks into step.
    rate = ELEMENTS * 4 * TIMED_REPEATS / seconds_for(TIMED_REPEATS) / 1e9
    say(f"pass {rate * 2 * (ranks - 1) / ranks:f}")
    sys.stdin.read()  # A rank that left now could fail a slower peer.


def main(mode: str, *arguments: str) -> None:
    end_with_the_doctor()
    try:
        if mode == "glance":
            glance()
        elif mode == "facts":
            facts()
        else:
            rank, ranks, store_file = arguments
            all_reduce(int(rank), int(ranks), store_file, "nccl", f"cuda:{rank}")
        say("end")
    except Exception as error:
        say(f"fail {type(error).__name__}: " + " ".join(str(error).split()))
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
