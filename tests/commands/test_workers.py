import json
import multiprocessing
import os
import signal

import pytest

import relay
import tiny
from layerscope import LayerscopeError
from layerscope.store.folder import RunFolder
from layerscope.workers import cluster as ray_workers
from runs import assert_same_results, shard_times

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture
def ray():
    with ray_workers.staying_on_this_machine():
        return pytest.importorskip("ray")


@pytest.fixture
def cluster(ray):
    """Two nodes on loopback, each with one core."""
    from ray.cluster_utils import Cluster

    with ray_workers.staying_on_this_machine():
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 2**27}
        nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        nodes.add_node(**node)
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


def test_a_killed_local_worker_loses_and_doubles_nothing(study, full_run, stored, caplog):
    def kill_one():
        if len(stored["ranks"]) == 8:
            for child in multiprocessing.active_children():
                child.kill()

    stored["then"] = kill_one
    assert_same_results(study(workers=2, batch_questions=2), full_run)
    assert sorted(stored["ranks"]) == list(range(24))
    assert "A worker died" in caplog.text
    assert not multiprocessing.active_children()


def test_a_run_moves_between_local_and_cluster_and_survives_a_killed_worker(
    study, ray, cluster, full_run, stored, monkeypatch, caplog
):
    actors, nodes, launch = [], set(), ray_workers.Actor._launch
    monkeypatch.setattr(
        ray_workers.Actor, "_launch", lambda self: (launch(self), actors.append(self._actor))
    )

    def kill_one():
        if len(stored["ranks"]) == 8:
            where = lambda _: (os.getpid(), ray.get_runtime_context().get_node_id())  # noqa: E731
            places = ray.get([actor.__ray_call__.remote(where) for actor in actors])
            nodes.update(node for _, node in places)
            os.kill(places[0][0], signal.SIGKILL)

    before = shard_times(study(n=4).path)
    stored["then"] = kill_one
    # Passed as an object, so the workers can only have it from us.
    made = tiny.checkpoint()
    study(n=20, ray=cluster, model=made.model, tokenizer=made.tokenizer, predictions=22)
    run = study(n=24)
    assert len(nodes) == 2
    assert "A worker died" in caplog.text
    assert sorted(stored["ranks"]) == list(range(24))
    assert before.items() <= shard_times(run.path).items()
    assert_same_results(run, full_run)


def test_ray_local_starts_and_stops_its_own_cluster(study, ray, tmp_path):
    given = {"data": relay.records(2), "model": relay.save(tmp_path / "relay"), "n": 2, "traces": 2}
    run = study(ray="local", **given)
    assert_same_results(run, study(out="plain", **given))
    assert run.summary["trace"]["pairs"] == 2
    assert not ray.is_initialized()


def test_a_question_that_always_kills_its_worker_is_recorded_and_skipped(
    study, cluster, monkeypatch
):
    class Poisoned(ray_workers._Remote):
        def run(self, task):
            if task.questions[0].rank == 1:
                os._exit(1)
            return super().run(task)

    monkeypatch.setattr(ray_workers, "_Remote", Poisoned)
    counts = study(n=3, ray=cluster, workers=1).summary["counts"]
    assert counts["attributed"] == 2
    assert "its worker died" in json.dumps(counts["skipped"])


@pytest.mark.parametrize(
    ("nodes", "device", "workers", "expected"),
    [
        ([{"CPU": 8}, {"CPU": 4}], "auto", None, (2, {"num_cpus": 4})),
        ([{"CPU": 8}], "cpu", 3, (3, {"num_cpus": 2})),
        ([{"CPU": 8, "GPU": 2}, {"GPU": 1}], "auto", None, (3, {"num_cpus": 0, "num_gpus": 1})),
    ],
)
def test_how_a_cluster_is_shared_out(nodes, device, workers, expected):
    assert ray_workers.share_out(nodes, device, workers) == expected


def test_more_workers_than_the_cluster_can_hold_are_refused():
    with pytest.raises(LayerscopeError, match="too few for 3 workers"):
        ray_workers.share_out([{"CPU": 2}], "cpu", 3)
