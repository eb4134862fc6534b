"""Two questions at once, on threads that share a model."""

import threading
import time

import numpy as np
import pytest
import torch

import architectures
import layerscope
import tiny
from layerscope.checks import trial
from layerscope.readers import engine
from layerscope.readers.batching import Batcher
from layerscope.runs.folder import RunFolder
from layerscope.runs.study.work import StudyWorker
from layerscope.runs.workers.tasks import Capacity, Task
from layerscope.runs.workers.threads import Thread
from studies import assert_same_results

pytestmark = pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="needs OpenMP")


@pytest.fixture(autouse=True)
def four_cores_and_any_width(monkeypatch):
    monkeypatch.setattr(engine, "_WIDTHS_FOR_THREADS", (1, 768))
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def used(monkeypatch):
    """The threads on which a study's tasks have run."""
    threads, results = set(), StudyWorker.results
    monkeypatch.setattr(
        StudyWorker, "results", lambda *given: threads.add(threading.get_ident()) or results(*given)
    )
    return threads


def test_two_threads_study_and_check_as_one_does(study, tmp_path, used):
    shared = study(n=4, controls=2, traces=2, out=tmp_path / "two")
    assert len(used) == 2 and torch.get_num_threads() == 4
    alone = study(n=4, controls=2, traces=2, out=tmp_path / "one", workers=1)
    assert_same_results(shared, alone)
    found = [layerscope.check(shared, n=2), layerscope.check(alone, n=2, workers=1)]
    for name, statistic in found[0].statistics.items():
        np.testing.assert_allclose(statistic.mean, found[1].statistics[name].mean, atol=1e-5)
    twins = (list(RunFolder(run.path).shards(print, "twin-1")) for run in (shared, alone))
    for ours, theirs in zip(*twins, strict=True):
        np.testing.assert_allclose(ours.attribution.norms, theirs.attribution.norms, rtol=1e-3)


def test_two_threads_take_their_questions_shared_nodes_at_the_same_time(study, monkeypatch):
    both, shared = threading.Barrier(2, timeout=60), trial.shared_nodes
    monkeypatch.setattr(trial, "shared_nodes", lambda *given: (both.wait(), shared(*given))[1])
    run = study(n=2)
    layerscope.check(run, only=["convergence", "baseline"])
    assert not both.broken and run.summary["checks"]["baseline"]["examples"] == 2


@pytest.mark.parametrize("limit", [{"workers": 1}, {"batch_memory": 50}])
def test_a_limit_keeps_to_one_question_at_a_time(study, used, limit):
    study(n=2, **limit)
    assert used == {threading.get_ident()}


def test_a_models_own_forward_is_never_shared():
    assert tiny.engine(tiny.checkpoint()).tasks_at_once() == 2
    assert tiny.engine(architectures.checkpoint("modernbert")).tasks_at_once() == 1


class Endless:
    """Runs batches until its task is told to end, and notes how many cores the last one had."""

    def __init__(self, precision):
        self.capacity, self.cores, self.ended = Capacity("cpu", precision, 1, 2), {}, set()

    def results(self, task):
        batcher = Batcher(torch.device("cpu"), None)
        while task.kind not in self.ended:
            list(batcher.map(lambda _: time.sleep(0.001), [0], lambda _: (1, 1)))
            self.cores[task.kind] = torch.get_num_threads()
        return []

    def next_cores(self, kind):
        # The batch that is under way may have begun before the change.
        for _ in range(2):
            self.cores[kind] = None
            while (cores := self.cores[kind]) is None:
                time.sleep(0.001)
        return cores


@pytest.mark.parametrize(("precision", "when_alone"), [("fp32", 4), ("bf16", 2)])
def test_threads_share_the_cores_and_stop_in_the_middle_of_a_task(precision, when_alone):
    worker, busy = Endless(precision), set()
    threads = [Thread(worker, 2, busy) for _ in range(2)]
    try:
        first, second = (t.submit(Task(kind, [])) for t, kind in zip(threads, "ab", strict=True))
        assert (worker.next_cores("a"), worker.next_cores("b")) == (2, 2)
        worker.ended.add("a")
        assert first.result() == []
        assert worker.next_cores("b") == when_alone
    finally:
        for each in threads:
            each.close()
    assert "CancelledError" in second.result().reason
