"""Which pairs a run traces, and storing each as it arrives."""

from collections.abc import Collection
from dataclasses import replace

from layerscope.data.records import Example
from layerscope.methods.trace import Partnered
from layerscope.progress import track
from layerscope.runs.folder import RunFolder, pass_over
from layerscope.runs.records import Skipped, Traced, TracePlan
from layerscope.runs.study.collecting import batches, measure_and_store
from layerscope.runs.study.selection import Selection
from layerscope.runs.workers.executor import Workers
from layerscope.runs.workers.tasks import Task

_LEAST_DEFAULT_PAIRS = 20
# Of the next 64 questions on its passage, a question tries at most 8 as its partner.
_MOST_WEIGHED, _MOST_PARTNERS = 64, 8
# A model that gives one answer whatever is asked makes no pair, and must not try the whole data.
_MOST_TRIES_FOR_A_PAIR = 10
# Gold answers that lie in one passage, and within so many characters, are likely to share a window.
_NEAR = 1000
_ALONE = (
    "The trace needs two questions on one passage, and no sampled passage has a second. Bring data "
    "with at least 10 passages that each have two questions with different answers."
)


def default_pairs(questions: int) -> int:
    return max(questions // 2, min(questions, _LEAST_DEFAULT_PAIRS))


def partnered(selection: Selection, passages: Collection[str] | None) -> list[Partnered]:
    """Returns the questions that may lead a pair, in the seeded order; `passages` limits them.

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
                next_in_order = others[-_MOST_WEIGHED:][::-1]
                found.append(Partnered(rank, example, _partners(example, next_in_order)))
            others.append(example)
    return found[::-1]


def _partners(example: Example, others: list[Example]) -> tuple[Example, ...]:
    def is_far(other: Example) -> bool:
        starts = [each.gold_spans[0].start for each in (example, other) if each.gold_spans]
        return len({example.passage_at(start) for start in starts}) > 1 or (
            len(example.context) > 2 * _NEAR
            and max(starts, default=0) - min(starts, default=0) > _NEAR
        )

    return tuple(sorted(others, key=is_far)[:_MOST_PARTNERS])


class Tracing:
    def __init__(
        self, folder: RunFolder, earlier: TracePlan | None, questions: list[Partnered], wanted: int
    ) -> None:
        self._folder, self._wanted = folder, wanted
        self._questions = questions[: _MOST_TRIES_FOR_A_PAIR * wanted]
        # An earlier run may already have found why the model cannot be traced.
        self._obstacle = earlier.obstacle if earlier and earlier.obstacle != _ALONE else None
        # This says, for each rank that was tried, whether its question found a partner.
        self._paired: dict[int, bool] = {}
        self._failed_before: set[int] = set()
        for each in folder.traces(pass_over):
            if isinstance(each, Skipped) and each.retry:
                self._failed_before.add(each.rank)
            else:
                self._paired[each.rank] = isinstance(each, Traced)

    def outstanding(self) -> list[Partnered]:
        """Returns the questions still to try, on the assumption that each will find a partner."""
        todo, pairs = [], 0
        for question in () if self._obstacle else self._questions:
            if pairs == self._wanted:
                break
            pairs += self._paired.get(question.rank, True)
            if question.rank not in self._paired:
                todo.append(question)
        return todo

    def tasks(self, at_once: int) -> list[Task]:
        return batches("pair", self.outstanding(), at_once, self._failed_before)

    @property
    def ranks(self) -> set[int]:
        """The ranks of the questions that have been tried, or are next."""
        return {*self._paired, *(each.rank for each in self.outstanding())}

    def record_plan(self) -> None:
        if not self._wanted:
            return
        obstacle = self._obstacle or (None if self._questions else _ALONE)
        manifest = self._folder.manifest
        plan = TracePlan(self._wanted, not self.outstanding(), obstacle)
        expected = manifest.expected | {"pair": len({*self._paired, *self._failed_before})}
        self._folder.write_manifest(replace(manifest, trace_plan=plan, expected=expected))

    def run(self, workers: Workers) -> None:
        if not self.outstanding():
            return
        [(_, found)] = workers.map([Task("obstacle", [None])])
        if isinstance(found, list) and found[0]:
            self._obstacle = f"This model cannot be traced: {found[0]}."
        total = min(self._wanted, len(self._questions))
        with track("Tracing pairs", total, total - len(self.outstanding())) as advance:
            while tasks := self.tasks(workers.capacity.questions_at_once):
                for results in measure_and_store(self._folder, workers, tasks):
                    paired = {each.rank: isinstance(each, Traced) for each in results}
                    self._paired |= paired
                    advance(sum(paired.values()))
        self.record_plan()
