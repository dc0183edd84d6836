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


def _flight_records(backend: str, entries: bool) -> dict[str, Any]:
    dump = getattr(sys.modules["torch._C._distributed_c10d"], f"_dump_{backend}_trace_json", None)
    try:
        # torch has imported json by now.
        return dict(sys.modules["json"].loads(dump(entries, True))) if dump else {}
    except Exception:
        return {}


def _pending_from_entries(records: dict[str, Any]) -> list[dict[str, object]]:
    return [
        {
            "group": entry["process_group"][0],
            "operation": entry["profiling_name"].split(":")[-1],
            "sequence": entry["collective_seq_id"],
            "point_to_point": entry["is_p2p"],
            "shape": f"{entry['input_sizes']} {entry['input_dtypes']}",
        }
        for entry in records.get("entries", ())
        if entry["state"] != "completed" and not entry.get("retired")
    ]


def _pending(backends: str, thorough: bool) -> tuple[list[dict[str, object]], bool]:
    """The collectives that have not completed, oldest first, and whether NCCL has any."""
    pending = _pending_from_entries(_flight_records("fr", True)) if "gloo" in backends else []
    if "nccl" not in backends:
        return pending, False
    # Listing NCCL's entries queries CUDA events, which would break a CUDA graph that is being captured.
    records = _flight_records("nccl", thorough)
    behind = any(
        int(status["last_completed_collective"]) < int(status["last_enqueued_collective"])
        for status in records.get("pg_status", {}).values()
    )
    return pending + _pending_from_entries(records), behind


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


def _observe(c10d: Any, frames: list[FrameType], thorough: bool) -> dict[str, object]:
    global _last_counts
    world = c10d._world
    groups = [
        {"name": name, "members": list(world.pg_group_ranks[group]), "entered": _count(group)}
        for group, name in list(world.pg_names.items())
    ]
    counts: list[object] = [group["entered"] for group in groups]
    moving, _last_counts = counts != _last_counts, counts
    if moving and not thorough:
        return {"groups": groups}
    backends = " ".join(map(str, list(world.pg_backend_config.values())))
    pending, device_pending = _pending(backends, thorough)
    seen = {"groups": groups, "pending": pending[:_MOST_PENDING], "device_pending": device_pending}
    # Reading a frame's variables keeps them alive until it returns, so that too waits for trouble.
    return {**seen, **_call_in_progress(c10d, frames)} if thorough else seen


def observe(frames: list[FrameType], thorough: bool) -> dict[str, object]:
    """`thorough` is for a job that has failed or stalled already."""
    if not _lock.acquire(timeout=1):
        return {}
    try:
        return _observe(sys.modules[_C10D], frames, thorough) if _observing else {}
    except Exception:
        return {}
    finally:
        _lock.release()
