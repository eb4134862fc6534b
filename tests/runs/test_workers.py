"""Real local processes, and a real Ray cluster on loopback."""

import json
import multiprocessing
import os
import shutil
import signal
from concurrent.futures import Future

import numpy as np
import pytest
import torch

import layerscope
import relay
import tiny
from layerscope import LayerscopeError
from layerscope.runs.folder import RunFolder
from layerscope.runs.workers import cluster as ray_workers
from layerscope.runs.workers import local, pool
from studies import assert_same_results, shard_times

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(scope="module")
def ray():
    with ray_workers.staying_on_this_machine():
        return pytest.importorskip("ray")


@pytest.fixture(scope="class")
def cluster(ray):
    """A head without CPUs, and nodes of two and of one."""
    from ray.cluster_utils import Cluster

    with ray_workers.staying_on_this_machine(), pytest.MonkeyPatch.context() as patch:
        # Ray's workers would otherwise give way to the other tests, and take minutes to start.
        patch.setenv("RAY_worker_niceness", "0")
        node = {"node_ip_address": "127.0.0.1", "object_store_memory": 2**27}
        head = node | {"num_cpus": 0, "include_dashboard": False}
        nodes = Cluster(initialize_head=True, head_node_args=head)
        for cpus in (2, 1):
            nodes.add_node(num_cpus=cpus, **node)
        yield nodes.address
        nodes.shutdown()


@pytest.fixture
def stored(monkeypatch):
    """The ranks written, and a place for a function to call after each."""
    write, log = RunFolder.write_shard, {"ranks": [], "then": lambda: None}

    def watched(self, result, kind="main"):
        write(self, result, kind)
        log["ranks"].append(result.rank)
        log["then"]()

    monkeypatch.setattr(RunFolder, "write_shard", watched)
    return log


def test_a_killed_local_worker_and_one_that_cannot_start_lose_and_double_nothing(
    study, stored, monkeypatch, caplog
):
    def kill_all():
        if len(stored["ranks"]) == 8:
            for child in multiprocessing.active_children():
                child.kill()

    plain = study(out="plain")
    stored.update(ranks=[], then=kill_all)
    monkeypatch.setattr(local, "worker_devices", lambda *_: ["cuda:99", "cpu"])
    assert_same_results(study(workers=2, batch_questions=2), plain)
    assert sorted(stored["ranks"]) == list(range(24))
    assert "A worker died" in caplog.text
    assert "Worker 1 is retired" in caplog.text
    assert not multiprocessing.active_children()


def test_ray_local_checks_as_one_process_does_and_stops_its_cluster(study, ray, monkeypatch):
    monkeypatch.setenv("RAY_worker_niceness", "0")
    plain = study([{"question": "Who?", "context": "Ada came at 9."}])
    spread = shutil.copytree(plain.path, plain.path.with_name("spread"))
    expected, found = layerscope.check(plain), layerscope.check(spread, ray="local")
    for name, statistic in expected.statistics.items():
        np.testing.assert_allclose(found.statistics[name].mean, statistic.mean, atol=1e-4)
    twins = [RunFolder(each).read_shard(0, "twin-1") for each in (plain.path, spread)]
    np.testing.assert_allclose(*(each.attribution.norms for each in twins), atol=1e-5)
    assert not ray.is_initialized()


class TestOnUnequalNodes:
    def test_a_run_moves_between_local_and_cluster_uses_all_and_survives_a_killed_worker(
        self, study, ray, cluster, stored, monkeypatch, caplog
    ):
        actors, threads, launch = [], {}, ray_workers.Actor._launch
        monkeypatch.setattr(
            ray_workers.Actor, "_launch", lambda self: (launch(self), actors.append(self._actor))
        )

        def where(_):
            return os.getpid(), ray.get_runtime_context().get_node_id(), torch.get_num_threads()

        def kill_one():
            if len(stored["ranks"]) == 8:
                places = ray.get([actor.__ray_call__.remote(where) for actor in actors])
                sizes = {each["NodeID"]: each["Resources"].get("CPU") for each in ray.nodes()}
                threads.update({sizes[node]: count for _, node, count in places})
                os.kill(places[0][0], signal.SIGKILL)

        plain = study(out="plain")
        stored["ranks"].clear()
        before = shard_times(study(n=4).path)
        stored["then"] = kill_one
        # Passed as an object, so the workers can only have it from us.
        made = tiny.checkpoint()
        study(n=20, ray=cluster, model=made.model, tokenizer=made.tokenizer, predictions=22)
        run = study(n=24)
        assert threads == {2: min(2, os.cpu_count()), 1: 1}
        assert "A worker died" in caplog.text
        assert sorted(stored["ranks"]) == list(range(24))
        assert before.items() <= shard_times(run.path).items()
        assert_same_results(run, plain)

    def test_a_busy_cluster_is_waited_for_aloud(self, study, ray, cluster, monkeypatch, tmp_path):
        class Tenant:
            def arrive(self):
                return True

        def leave_when_told(level, text, *values):
            heard.append(text % values)
            for tenant in tenants:
                ray.kill(tenant)

        heard = []
        given = {"data": relay.records(2), "model": relay.save(tmp_path / "relay"), "n": 2}
        ray.init(cluster, log_to_driver=False)
        try:
            tenants = [ray.remote(num_cpus=1)(Tenant).remote() for _ in range(3)]
            ray.get([each.arrive.remote() for each in tenants])
            monkeypatch.setattr(pool.log, "log", leave_when_told)
            run = study(ray=cluster, workers=1, traces=2, **given)
            assert ray.is_initialized()
        finally:
            ray.shutdown()
        assert "a worker needs 2 CPUs, and 0 of the cluster's 3 are free" in heard[0]
        assert run.summary["trace"]["pairs"] == 2
        assert_same_results(run, study(out="plain", traces=2, **given))


def test_a_question_that_always_kills_its_worker_is_recorded_and_skipped(study, monkeypatch):
    submit = local.InProcess.submit

    def dying(self, task):
        if getattr(task.questions[0], "rank", None) != 1:
            return submit(self, task)
        future = Future()
        future.set_exception(EOFError("killed"))
        return future

    monkeypatch.setattr(local.InProcess, "submit", dying)
    counts = study(n=3).summary["counts"]
    assert counts["attributed"] == 2
    assert "its worker died" in json.dumps(counts["skipped"])


def test_a_node_with_another_layerscope_says_so():
    with pytest.raises(LayerscopeError, match=r"this machine has 0\.0\.1\. Install the same"):
        ray_workers._load(None, None, None, "0.0.1")


def test_one_gpu_cannot_be_named_and_rays_whole_message_is_shown(study, ray, monkeypatch):
    with pytest.raises(LayerscopeError, match="Use --device cuda, not cuda:1"):
        study(ray="local", device="cuda:1")

    def mismatch(*_, **__):
        raise RuntimeError("Version mismatch: The cluster was started with:\n    Ray: 2.40.0")

    monkeypatch.setattr(ray, "init", mismatch)
    with pytest.raises(LayerscopeError, match=r"was started with: Ray: 2\.40\.0"):
        study(ray="local")
