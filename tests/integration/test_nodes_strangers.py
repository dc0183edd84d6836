"""Two jobs with the default id that name one endpoint."""

import shutil

import pytest
from harness import BINARY, needs_namespaces, wait_for
from networks import free_port
from nodes import PUPPET, Job, finish, static_job, thaw
from test_etcd import start_etcd

NAMELESS_USER = ("unshare", "--map-user=54321", BINARY)
needs_etcd = pytest.mark.skipif(not shutil.which("etcd"), reason="etcd is not installed")
each_store = pytest.mark.parametrize("backend", ["c10d", pytest.param("etcd", marks=needs_etcd)])


def elastic_job(box, backend, nodes, *flags, conf=""):
    endpoint = start_etcd(box)[1] if backend == "etcd" else f"127.0.0.1:{free_port()}"
    where = ("--rdzv-backend", backend, "--rdzv-endpoint", endpoint, "--local-addr", "127.0.0.1")
    return Job(box, "--nnodes", nodes, *where, "--rdzv-conf", f"last_call_timeout=0{conf}", *flags)


def start_with(job, script, name, *flags, **options):
    """A node that runs a copy of the puppet under another path."""
    usual, job.script = job.script, (job.box.write(script, PUPPET.read_text()),)
    node = job.start(name, *flags, **options)
    job.script = usual
    return node


def assert_turned_away(job, words):
    stranger = job.nodes.pop()
    assert stranger.status() == 1, stranger.output()
    assert "another job meets at this endpoint: it runs puppet.py as " in stranger.verdict()
    assert words in stranger.verdict() and "--rdzv-id" in stranger.verdict()
    assert len(stranger.report()["attempts"]) == 1


@each_store
def test_a_running_job_admits_only_its_own_script(box, backend):
    job = elastic_job(box, backend, "1:3", "--max-restarts", 1)
    first = job.start("a")
    job.ranks(1)[0].do("sys.exit(1)")
    job.ranks(1)
    start_with(job, "theirs.py", "x", "--policy", "cluster")
    assert_turned_away(job, "this node runs theirs.py as ")
    first.says("turned away a launcher on x")

    job.script = ()
    job.start("b", "--", "python", box.write("elsewhere/puppet.py", PUPPET.read_text()))
    finish(job.ranks(2))
    assert [len(attempt["ranks"]) for attempt in job.agree(0)["attempts"]] == [1, 1, 2]


@needs_namespaces
@each_store
def test_a_running_job_admits_only_its_own_user_who_needs_no_name(box, backend):
    job = elastic_job(box, backend, "1:2")
    job.start("a", program=NAMELESS_USER)
    job.ranks(1)
    job.start("x")
    assert_turned_away(job, "it runs puppet.py as user 54321")
    job.start("b", program=NAMELESS_USER)
    finish(job.ranks(2))
    job.agree(0)


@pytest.mark.parametrize(("flags", "env"), [(["--rdzv-id", "ours"], {}), ([], {"SAFELAUNCH_TOKEN": "ours"})])
def test_an_id_or_a_token_admits_any_script(box, flags, env):
    job = elastic_job(box, "c10d", "1:2", *flags)
    job.start("a", env=env)
    job.ranks(1)
    start_with(job, "reader.py", "b", env=env)
    finish(job.ranks(2))
    job.agree(0)


@pytest.mark.parametrize(("role", "doubted"), [("reader", False), ("default", True)])
def test_nodes_that_form_together_may_differ_and_a_stranger_takes_no_lost_seat(box, role, doubted):
    job = static_job(box, 2, "--max-restarts", 1, "--rdzv-conf", "reconnect_timeout=1")
    job.start("n0")
    reader = ("--node-rank", 1, "--role", role)
    start_with(job, "reader.py", "n1", *reader)
    job.ranks(2)
    job.nodes.pop().die()
    start_with(job, "theirs.py", "x", "--node-rank", 1)
    assert_turned_away(job, "theirs.py")
    start_with(job, "reader.py", "spare", *reader)
    finish(job.ranks(2))
    job.agree(0)
    assert ("if these are two jobs" in job.nodes[0].output()) == doubted


@needs_etcd
def test_a_stranger_that_comes_to_lead_decides_nothing(box):
    def leads(node):
        return any(c.status == "LISTEN" for p in node.processes() for c in p.net_connections())

    job = elastic_job(box, "etcd", "1:3", "--max-restarts", 1)
    impatient = ("--rdzv-conf", "last_call_timeout=0,silence_timeout=10")
    first = job.start("a", *impatient)
    job.ranks(1)
    second = job.start("b")
    job.ranks(2)
    frozen = second.freeze()
    job.nodes.remove(first)
    first.die()
    stranger = start_with(job, "theirs.py", "x", *impatient, "--max-restarts", 0)
    wait_for(lambda: leads(stranger), "the stranger to lead")
    thaw(frozen)
    assert_turned_away(job, "theirs.py")
    finish(job.ranks(1))
    assert job.agree(0)["outcome"] == "recovered"


@needs_etcd
def test_a_job_that_died_in_etcd_keeps_nobody_out(box):
    job = elastic_job(box, "etcd", "1:2", conf=",silence_timeout=5")
    job.start("a")
    job.ranks(1)
    job.nodes.pop().die()
    start_with(job, "theirs.py", "x")
    finish(job.ranks(1))
    assert job.agree(0)["outcome"] == "succeeded"
