"""The arithmetic of an estimate, on a clock that the test drives."""

from types import SimpleNamespace

import pytest

from layerscope.data.records import Example
from layerscope.runs.records import Skipped
from layerscope.runs.study import forecast
from layerscope.runs.workers.tasks import Task


class SteadyWorkers:
    """Two workers that together take a second, and give 1,000 bytes, for each character."""

    def __init__(self):
        self.now, self.batches = 7.0, 0

    def __len__(self):
        return 2

    def map(self, tasks):
        for task in tasks:
            examples = [each.example for each in task.questions]
            characters = sum(len(each.question + each.context) for each in examples)
            # The very first batch is slow, as a real one is.
            self.now += characters + (0 if self.batches else 500)
            self.batches += 1
            yield task, [Skipped(0, "id", "x" * 1000 * characters)]


def batch(*lengths):
    examples = [Example("id", "?", "x" * (length - 1)) for length in lengths]
    return Task("", [SimpleNamespace(example=each) for each in examples])


@pytest.fixture
def estimate(monkeypatch):
    workers = SteadyWorkers()
    monkeypatch.setattr(forecast, "time", SimpleNamespace(perf_counter=lambda: workers.now))

    def run(stages):
        found = forecast.forecast(workers, stages, started=0, layers=4, reported=100, shown=10)
        return found, workers.batches

    return run


def test_the_first_batches_rate_is_scaled_to_the_length_of_all_the_texts(estimate):
    attributing = [batch(10, 10)] * 25 + [batch(30, 30)] * 25
    found, batches = estimate({"attributing": attributing, "answering": [], "tracing": [batch(50)]})
    assert (found.questions, found.pairs, batches) == (100, 1, 2 + 6 + 1)
    assert [*found.stages] == ["start-up", "attributing", "tracing", "the report"]
    assert [*found.stages.values()][:3] == pytest.approx([7, 2000, 50])
    assert found.seconds == pytest.approx(sum(found.stages.values()))
    # A tenth of the attributed questions are shown in the page too.
    assert found.disk == pytest.approx(1000 * (2000 + 50 + 200), rel=0.01)


def test_a_finished_study_has_only_its_report_left(estimate):
    found, batches = estimate({"attributing": []})
    assert (found.questions, found.pairs, found.disk, batches) == (0, 0, 0, 0)
    assert [*found.stages] == ["start-up", "the report"]
