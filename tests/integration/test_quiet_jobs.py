"""A job that prints nothing may be at work on the network, or only quiet. A heartbeat is neither."""

import http.server
import subprocess
import threading
from pathlib import Path

import pytest

STALLS = Path(__file__).parent / "jobs/stalls.py"

CLIENT = """
    import concurrent.futures, http.client, subprocess, sys, threading, time, urllib.request
    def fetch(times, size=4):
        for _ in range(times):
            urllib.request.urlopen(f"http://127.0.0.1:{sys.argv[1]}/{size}").read()
            time.sleep(0.7)
    def keep_alive(times):
        connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
        for _ in range(times):
            connection.request("GET", "/")
            connection.getresponse().read()
            time.sleep(0.7)
    def child(code):
        return [sys.executable, __file__, sys.argv[1], code]
    exec(sys.argv[2])
"""


class Page(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        page = bytes(int(self.path[1:] or 4))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(page), page))


@pytest.fixture
def port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize(
    ("flags", "code", "hangs"),
    [
        ([], "fetch(12)", False),
        ([], "concurrent.futures.ThreadPoolExecutor().submit(fetch, 12).result()", False),
        ([], "subprocess.run(child('fetch(12)'))", False),
        (["--no-probe"], "keep_alive(12)", False),
        (
            [],
            "t = threading.Thread(target=fetch, args=[12, 50_000], daemon=True); t.start(); t.join()",
            False,
        ),
        ([], "threading.Thread(target=fetch, args=[999], daemon=True).start(); time.sleep(999)", True),
        ([], "subprocess.Popen(child('fetch(999)')); time.sleep(999)", True),
        (["--no-probe"], "threading.Thread(target=keep_alive, args=[999]).start(); time.sleep(999)", True),
    ],
    ids=[
        "main thread",
        "pool",
        "child",
        "no probe",
        "prefetching thread",
        "heartbeat",
        "tracker's process",
        "heartbeat, no probe",
    ],
)
def test_work_on_the_network_is_progress_and_a_heartbeat_is_not(box, port, flags, code, hangs):
    box.run("--hang-timeout", 4, "--shutdown-timeout", 1, *flags, box.write("client.py", CLIENT), port, code)
    diagnosis = box.report()["diagnosis"]
    assert (diagnosis and diagnosis["cause"]) == ("hang" if hangs else None)


@pytest.mark.torch
@pytest.mark.parametrize("flags", [[], ["--no-probe"]])
def test_polling_the_store_is_no_progress(box, flags):
    box.write(
        "poll.py",
        """
        import time, torch.distributed as dist
        store = next(dist.rendezvous("env://"))[0]
        while not store.check(["never"]):
            time.sleep(0.1)
        """,
    )
    box.run("--hang-timeout", 3, *flags, "poll.py")
    assert box.report()["diagnosis"]["cause"] == "hang"


def quick_auto(box):
    return box.write("p.toml", "format = 1\nextends = 'auto'\nhang_timeout = 2\nmax_restarts = 0")


def test_under_a_preset_a_job_that_is_only_quiet_gets_a_warning(box):
    job = box.start("--policy", quick_auto(box), box.write("ask.py", "input()"), stdin=subprocess.PIPE)
    assert any("only if ranks wait for each other" in line for line in job.stderr)
    assert box.finish(job, "\n").returncode == 0


def test_a_timeout_that_the_user_typed_binds_under_a_preset_too(box):
    box.run("--policy", quick_auto(box), "--hang-timeout", 1, "--", "sleep", 1000)
    assert box.report()["diagnosis"]["cause"] == "hang"


@pytest.mark.torch
def test_under_a_preset_ranks_that_wait_for_an_idle_one_are_stopped(box):
    box.run("--nproc", 2, "--policy", quick_auto(box), STALLS, "sleep", 1)
    diagnosis = box.report()["diagnosis"]
    assert (diagnosis["cause"], diagnosis["rank"]) == ("hang", 1)
