"""Real local processes and a real local Ray. Each worker takes seconds to start, so few are."""

import ipaddress
import multiprocessing
import os
import pickle
import random
import signal
import sys
import time

import pytest

import tiny
from layerscope import LayerscopeError
from layerscope.runs.workers.executor import Workers
from layerscope.runs.workers.ray_driver import Actor
from studies import assert_same_results, start_study, wait_for_shards

psutil = pytest.importorskip("psutil")
resource = pytest.importorskip("resource")


@pytest.fixture
def midway(monkeypatch):
    """Functions put into this list are each called once, when the next batch has come back."""
    calls, own_map = [], Workers.map

    def interrupted(self, tasks):
        for each in own_map(self, tasks):
            yield each
            while calls:
                calls.pop()()

    monkeypatch.setattr(Workers, "map", interrupted)
    return calls


def assert_all_end(processes):
    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 120
    while alive := [*filter(is_alive, processes)]:
        assert time.monotonic() < deadline, alive
        time.sleep(0.1)


def test_killed_local_workers_lose_nothing(study, midway, caplog):
    plain = study(n=8, out="plain")
    midway.append(lambda: [child.kill() for child in multiprocessing.active_children()])
    assert_same_results(study(n=8, workers=2, batch_questions=2), plain)
    assert "A worker died" in caplog.text
    assert not multiprocessing.active_children()


def test_a_killed_parent_leaves_no_children(model, tmp_path):
    slow = ["--rule", "riemann", "--nodes", "100"]
    with start_study(tmp_path / "run", "--model", model, "--workers", 2, *slow) as parent:
        wait_for_shards(parent, tmp_path / "run", 1)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(children) >= 2
    assert_all_end(children)


def state_of_this_process():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    return dict(os.environ), handlers, sys.excepthook, limits, random.getstate()


def test_a_local_ray_keeps_to_loopback_leaves_the_caller_alone_and_survives_a_kill(
    study, midway, monkeypatch, caplog
):
    # The caller's own import settles, for this process, which addresses Ray would use.
    ray = pytest.importorskip("ray")
    # Ray's workers would otherwise give way to the other tests, and take minutes to start.
    monkeypatch.setenv("RAY_worker_niceness", "0")
    started, states, addresses = [], [], set()

    def look_and_kill():
        states.append(state_of_this_process())
        started.extend(set(psutil.Process().children(recursive=True)) - earlier)
        for process in started:
            for each in process.net_connections():
                addresses.update(end.ip for end in (each.laddr, each.raddr) if end)
        [actor] = [each for each in started if "".join(each.cmdline()).startswith("ray::Actor")]
        actor.kill()

    plain, made = study(n=6, traces=1, out="plain"), tiny.checkpoint()
    earlier, before = set(psutil.Process().children(recursive=True)), state_of_this_process()
    midway.append(look_and_kill)
    # The model is passed as an object, so the worker can only have it from us.
    run = study(n=6, traces=1, ray="local", model=made.model, tokenizer=made.tokenizer)
    assert_same_results(run, plain)
    assert "A worker died" in caplog.text
    assert states == [before] and state_of_this_process() == before
    assert addresses
    for address in addresses:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback, addresses
    assert not ray.is_initialized()
    assert_all_end(started)


def test_what_ray_cannot_do_is_refused_with_the_cause(study):
    pytest.importorskip("ray")
    with pytest.raises(LayerscopeError, match="Use --device cuda, not cuda:1"):
        study(ray="local", device="cuda:1")
    # Ray refuses an address of an unknown kind without trying to reach it.
    with pytest.raises(LayerscopeError, match=r"could not connect to nonsense://: .*nonsense"):
        study(ray="nonsense://")


def test_a_node_with_another_layerscope_says_so():
    failure = pickle.loads(Actor("0.0.1", threads=1).load(b"", b""))
    assert "this machine has 0.0.1. Install the same version" in failure.reason
