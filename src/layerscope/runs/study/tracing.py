"""Which pairs a run traces, and storing each as it arrives."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from layerscope.data.records import Example
from layerscope.methods.pairing import Partnered
from layerscope.methods.trace import LEAK
from layerscope.progress import track
from layerscope.runs.folder import RunFolder, set_aside
from layerscope.runs.records import Skipped, Traced, TracePlan
from layerscope.runs.study.selection import Selection
from layerscope.runs.workers.pool import ATTEMPTS, Pool
from layerscope.runs.workers.tasks import Failure, Task

log = logging.getLogger(__name__)

_LEAST_DEFAULT_PAIRS = 20
_MOST_WEIGHED, _MOST_PARTNERS = 64, 8
# A model that gives one answer whatever is asked makes no pair, and must not try the whole data.
_MOST_TRIES_FOR_A_PAIR = 10
# Gold answers that lie within so many characters are likely to share a window.
_NEAR = 1000
_LEAKS = f"This model cannot be traced: {LEAK}."
_ALONE = (
    "The trace needs two questions on one passage, and no sampled passage has a second. Bring data "
    "with at least 10 passages that each have two questions with different answers."
)


def default_pairs(questions: int) -> int:
    return max(questions // 2, min(questions, _LEAST_DEFAULT_PAIRS))


def partnered(selection: Selection, passages: Collection[str] | None) -> list[Partnered]:
    """The questions that may lead a pair, in the seeded order; `passages` limits them.

    A question's partners come after it in that order, so that no pair is traced twice. Those
    that --where left out can be partners too.
    """
    later: dict[str, list[Example]] = {}
    for example in reversed(selection.left_out):
        later.setdefault(example.context, []).append(example)
    found = []
    for rank, example in reversed(list(enumerate(selection.order))):
        if passages is None or example.context in passages:
            others = later.setdefault(example.context, [])
            if others:
                found.append(
                    Partnered(rank, example, _partners(example, others[: -_MOST_WEIGHED - 1 : -1]))
                )
            others.append(example)
    return found[::-1]


def _partners(example: Example, others: list[Example]) -> tuple[Example, ...]:
    def is_far(other: Example) -> bool:
        starts = [each.gold_spans[0].start for each in (example, other) if each.gold_spans]
        return (
            len(example.context) > 2 * _NEAR
            and max(starts, default=0) - min(starts, default=0) > _NEAR
        )

    return tuple(sorted(others, key=is_far)[:_MOST_PARTNERS])


@dataclass
class Tracing:
    folder: RunFolder
    questions: list[Partnered]
    wanted: int

    def __post_init__(self) -> None:
        self.questions = self.questions[: _MOST_TRIES_FOR_A_PAIR * self.wanted]
        # By rank: whether that question found a partner.
        self._paired = {
            each.rank: isinstance(each, Traced)
            for each in self.folder.traces(set_aside)
            if isinstance(each, Traced) or not each.retry
        }
        earlier = self.folder.trace_plan(set_aside)
        self._leaks = earlier is not None and earlier.obstacle == _LEAKS

    def outstanding(self) -> list[Partnered]:
        """The next questions to try, if each of them were to find a partner."""
        todo, pairs = [], 0
        for question in () if self._leaks else self.questions:
            if pairs == self.wanted:
                break
            pairs += self._paired.get(question.rank, True)
            if question.rank not in self._paired:
                todo.append(question)
        return todo

    @property
    def ids(self) -> set[str]:
        """Of the questions that have been tried, or are next."""
        ranks = {*self._paired, *(each.rank for each in self.outstanding())}
        return {each.example.id for each in self.questions if each.rank in ranks}

    def begin(self) -> None:
        if self.wanted:
            obstacle = _LEAKS if self._leaks else None if self.questions else _ALONE
            self.folder.write_trace_plan(TracePlan(self.wanted, not self.outstanding(), obstacle))

    def run(self, workers: Pool) -> None:
        if not self.outstanding():
            return
        [(_, leaking)] = workers.dispatch([Task("leaks", [None])])
        self._leaks = leaking == [True]
        total = min(self.wanted, len(self.questions))
        with track("Tracing pairs", total, total - len(self.outstanding())) as advance:
            while todo := self.outstanding():
                for task, outcome in workers.dispatch(Task("pair", [each]) for each in todo):
                    [question] = task.questions
                    result = (
                        _failed(question, outcome) if isinstance(outcome, Failure) else outcome[0]
                    )
                    self.folder.write_trace(result)
                    self._paired[question.rank] = isinstance(result, Traced)
                    advance(isinstance(result, Traced))
        self.begin()


def _failed(question: Partnered, failure: Failure) -> Skipped:
    id = question.example.id
    log.warning("No trace of id %r after %d attempts: %s.", id, ATTEMPTS, failure.reason)
    return Skipped(question.rank, id, failure.reason, retry=True)
