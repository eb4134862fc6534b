"""The pool's decisions, on stand-in workers, and how a cluster is shared out."""

import logging
import random
from concurrent.futures import Future, wait

import pytest

from layerscope import LayerscopeError
from layerscope.runs.workers import members, pool
from layerscope.runs.workers.placement import Node, share_out
from layerscope.runs.workers.pool import Pool
from layerscope.runs.workers.tasks import Capacity, Failure, Task


class Delayed(Future):
    """It ends in simulated time, so that a busy machine cannot change who finishes first."""

    def __init__(self, seconds, outcome):
        super().__init__()
        self.left, self.outcome = seconds, outcome
        self.advance(0)

    def advance(self, seconds):
        self.left -= seconds
        if self.left <= 0:
            failed = isinstance(self.outcome, Exception)
            (self.set_exception if failed else self.set_result)(self.outcome)


@pytest.fixture(autouse=True)
def simulated_time(monkeypatch):
    def skip_to_the_next(futures, *arguments):
        delayed = [each for each in futures if isinstance(each, Delayed)]
        if delayed and not any(each.done() for each in futures):
            seconds = min(each.left for each in delayed)
            for each in delayed:
                each.advance(seconds)
        return wait(futures, *arguments)

    monkeypatch.setattr(pool, "wait", skip_to_the_next)


class StandIn:
    """It gives back its questions, after a while. A broken one gives `fault` at once."""

    def __init__(self, fault=None, start=None, poison=(), precision="fp32"):
        self.fault, self.poison, self.taken, self.closed = fault, {*poison}, [], False
        self.precision, self.start = precision, start or Delayed(0, Capacity("cpu", precision, 1))

    def ready(self):
        return self.start

    def obstacle(self):
        return "There is no room."

    def submit(self, task):
        self.taken.append(task)
        if self.poison & {*task.questions}:
            return Delayed(0.001, Failure("poison"))
        return Delayed(0, self.fault) if self.fault else Delayed(0.003, task.questions)

    def restart(self, precision):
        self.precision, self.start = precision, Delayed(0, Capacity("cpu", precision, 1))

    def close(self):
        self.closed = True


class Erratic(StandIn):
    """Its tasks take random times."""

    def __init__(self, chance, **arguments):
        super().__init__(**arguments)
        self.chance = chance

    def submit(self, task):
        return Delayed(self.chance.lognormvariate(0, 2), super().submit(task).outcome)


def outcomes(workers, questions=40, at_once=1):
    tasks = (Task("", [*range(first, first + at_once)]) for first in range(0, questions, at_once))
    done, failed = [], []
    for task, outcome in Pool(workers).dispatch(tasks):
        (failed if isinstance(outcome, Failure) else done).extend(task.questions)
    return sorted(done), sorted(failed)


FAULTS = [Failure("broken"), Failure("out of memory", fatal=True), RuntimeError("gone")]


@pytest.mark.parametrize("at_once", [1, 4])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("broken", [[0], [3], [0, 1, 2]])
def test_broken_workers_cost_no_question_and_are_retired(broken, fault, at_once, caplog):
    workers = [StandIn(fault if number in broken else None) for number in range(4)]
    assert outcomes(workers, at_once=at_once) == ([*range(40)], [])
    assert [number for number, each in enumerate(workers) if each.closed] == broken
    assert f"Worker {broken[0] + 1} is retired" in caplog.text


POISON = [0, 1, 2, 3, 4, 21]


def tries_at_the_last_bad_question(workers, at_once):
    """It also asserts that only the bad questions are skipped, and that no worker is retired."""
    assert outcomes(workers, at_once=at_once) == (sorted({*range(40)} - {*POISON}), POISON)
    assert not any(each.closed for each in workers)
    return sum(task.questions == [21] for each in workers for task in each.taken)


@pytest.mark.parametrize("at_once", [1, 8])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_bad_questions_are_skipped_and_cost_no_worker(count, at_once):
    workers = [StandIn(poison=POISON) for _ in range(count)]
    assert tries_at_the_last_bad_question(workers, at_once) == pool.ATTEMPTS


@pytest.mark.parametrize("at_once", [1, 8])
def test_bad_questions_cost_nothing_else_in_whatever_order_tasks_end(at_once):
    chance = random.Random(0)
    for _ in range(100):
        workers = [Erratic(chance, poison=POISON) for _ in range(4)]
        # Three failures do not count against a question while those workers are all in doubt.
        tries = tries_at_the_last_bad_question(workers, at_once)
        assert pool.ATTEMPTS <= tries <= max(pool.ATTEMPTS, len(workers))


def test_a_broken_worker_that_is_ready_first_does_not_use_up_the_attempts():
    slow = StandIn(start=Delayed(0.2, Capacity("cpu", "fp32", 1)))
    assert outcomes([StandIn(Failure("broken")), slow]) == ([*range(40)], [])


@pytest.mark.parametrize(
    ("fault", "message"), [(FAULTS[0], "10 questions in a row"), (FAULTS[1], "out of memory")]
)
def test_the_run_ends_when_every_worker_is_broken(fault, message):
    with pytest.raises(LayerscopeError, match=message):
        outcomes([StandIn(fault), StandIn(fault)])


def test_a_cause_that_stops_every_worker_is_told_once_and_no_other_cause_is_lost(caplog):
    setting = Failure("bad setting", fatal=True)
    with pytest.raises(LayerscopeError, match="bad setting"):
        outcomes([StandIn(setting), StandIn(FAULTS[1]), StandIn(setting)])
    assert caplog.messages == ["Worker 2 is retired. out of memory"]


def test_the_first_worker_need_not_start(caplog):
    never = [StandIn(start=Delayed(0, RuntimeError("no GPU"))) for _ in range(3)]
    assert outcomes([never[0], StandIn()]) == ([*range(40)], [])
    assert "did not start (no GPU)" in caplog.text
    with pytest.raises(LayerscopeError, match="did not start"):
        Pool(never[1:])


def test_all_workers_take_the_precision_of_the_first_that_is_ready():
    workers = [
        StandIn(start=Delayed(0.02, Capacity("cpu", "bf16", 1)), precision="bf16"),
        StandIn(),
    ]
    outcomes(workers)
    assert [each.precision for each in workers] == ["fp32", "fp32"]
    assert workers[0].taken


def test_a_wait_is_announced_and_its_cause_ends_it(monkeypatch, caplog):
    monkeypatch.setattr(pool, "_SECONDS_BETWEEN_LOOKS", 0.01)
    monkeypatch.setattr(members, "START_SECONDS", 0.2)
    with pytest.raises(LayerscopeError, match=r"did not start in .* There is no room"):
        Pool([StandIn(start=Future())])
    notice = "Waiting for 1 of 1 worker. There is no room."
    assert caplog.record_tuples == [(pool.__name__, logging.WARNING, notice)]


def node(name, cpus, free=None, gpus=0):
    return Node(name, {"CPU": cpus, "GPU": gpus}, {"CPU": cpus if free is None else free})


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        ([node("head", 0), node("a", 64), node("b", 16)], None, [(64, "a"), (16, "b")]),
        ([node("a", 64), node("b", 16)], 2, [(64, "a"), (16, "b")]),
        ([node("a", 64), node("b", 16)], 5, [(16, "a")] * 4 + [(16, "b")]),
        ([node("a", 8)], 3, [(2, "a"), (3, "a"), (3, "a")]),
        ([node("a", 64, free=10), node("b", 16, free=0)], None, [(10, "a"), (16, "b")]),
        ([node("a", 64, free=0), node("b", 4)], 2, [(2, "b"), (2, "b")]),
        ([node("head", 0)], 2, [(1, None)] * 2),
        ([node("head", 0)], None, [(1, None)]),
        ([node("a", 1)], 2, [(1, "a"), (1, None)]),
    ],
)
def test_every_node_gets_workers_of_its_own_size(nodes, workers, expected):
    assert share_out(nodes, "auto", workers) == [("CPU", *each) for each in expected]


def test_every_gpu_gets_a_worker_and_more_may_be_waited_for():
    nodes = [node("a", 8, gpus=2), node("b", 0, gpus=1)]
    assert share_out(nodes, "auto", None) == [("GPU", 1, None)] * 3
    assert share_out([node("head", 0)], "cuda", 4) == [("GPU", 1, None)] * 4
    assert share_out(nodes, "cpu", None) == [("CPU", 8, "a")]
