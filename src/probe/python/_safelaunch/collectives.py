"""Reads how far this rank has got in each process group, from what torch counts anyway."""

from __future__ import annotations

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_C10D = "torch.distributed.distributed_c10d"
_MOST_PENDING = 8

# The state of the job, which decides how closely we may look.
HEALTHY, STALLED, FAILED = range(3)

# Held while we are inside torch. A thread that is caught there by the interpreter's exit aborts the process.
_lock = _thread.RLock()
_observing = False
_last_counts: list[object] = []


def start_observing() -> None:
    global _observing
    _observing = True


def stop_observing() -> None:
    global _observing
    _observing = False
    if _lock.acquire(timeout=5):
        _lock.release()


def forget_parent() -> None:
    global _lock, _observing
    _lock, _observing = _thread.RLock(), False


def _count(group: Any) -> int | None:
    try:
        return int(group._get_sequence_number_for_group())
    except Exception:
        return None


def _flight_records(backend: str, entries: bool, only_active: bool = True) -> dict[str, Any]:
    dump = getattr(sys.modules["torch._C._distributed_c10d"], f"_dump_{backend}_trace_json", None)
    try:
        # torch has imported json by now.
        return dict(sys.modules["json"].loads(dump(entries, only_active))) if dump else {}
    except Exception:
        return {}


def _operations(entries: list[dict[str, Any]]) -> list[dict[str, object]]:
    return [
        {
            "group": entry["process_group"][0],
            "operation": entry["profiling_name"].split(":")[-1],
            "sequence": entry["collective_seq_id"],
            "point_to_point": entry["is_p2p"],
            "shape": f"{entry['input_sizes']} {' '.join(entry['input_dtypes'])}",
        }
        for entry in entries[:_MOST_PENDING]
    ]


def _pending(backends: str, job: int) -> dict[str, object]:
    """The operations that have not completed, oldest first, and whether NCCL has any."""
    gloo = _flight_records("fr", True, job != FAILED).get("entries", []) if "gloo" in backends else []
    # Listing NCCL's entries queries CUDA events, which would break a CUDA graph that is being captured.
    nccl = _flight_records("nccl", job != HEALTHY) if "nccl" in backends else {}
    entries = [
        e for e in gloo + nccl.get("entries", []) if e["state"] != "completed" and not e.get("retired")
    ]
    behind = any(
        int(status["last_completed_collective"]) < int(status["last_enqueued_collective"])
        for status in nccl.get("pg_status", {}).values()
    )
    # gloo retires the operation that failed.
    pending = _operations(entries or (gloo[-1:] if job == FAILED else []))
    return {"pending": pending, "device_pending": behind if nccl.get("pg_status") else None}


def _call_in_progress(c10d: Any, frames: list[FrameType]) -> dict[str, object]:
    """The group and the peer that the script named in the torch.distributed call that it is in."""
    frame = next((frame for frame in frames if frame.f_globals is vars(c10d)), None)
    if frame is None:
        return {}
    arguments = frame.f_locals
    group = arguments.get("group") or c10d._world.default_pg
    peer = arguments.get({"send": "dst", "recv": "src"}.get(frame.f_code.co_name, ""))
    return {
        "call_group": c10d._world.pg_names.get(group),
        "call_peer": peer if isinstance(peer, int) else None,
    }


def _observe(c10d: Any, frames: list[FrameType], job: int) -> dict[str, object]:
    global _last_counts
    world = c10d._world
    groups = [
        {"name": name, "members": list(world.pg_group_ranks[group]), "entered": _count(group)}
        for group, name in list(world.pg_names.items())
    ]
    counts: list[object] = [group["entered"] for group in groups]
    moving, _last_counts = counts != _last_counts, counts
    if moving and job == HEALTHY:
        return {"groups": groups}
    backends = " ".join(map(str, list(world.pg_backend_config.values())))
    seen = {"groups": groups, **_pending(backends, job)}
    # Reading a frame's variables keeps them alive until it returns, so that too waits for trouble.
    return {**seen, **_call_in_progress(c10d, frames)} if job != HEALTHY else seen


def observe(frames: list[FrameType], job: int) -> dict[str, object]:
    if not _lock.acquire(timeout=1):
        return {}
    try:
        return _observe(sys.modules[_C10D], frames, job) if _observing else {}
    except Exception:
        return {}
    finally:
        _lock.release()
