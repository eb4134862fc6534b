"""Handing tasks to workers, and telling a question that fails from a worker that is broken.

A failed task goes to another worker. If it fails there too, the fault is the question's. A worker
whose tasks keep failing gets no more, and is retired once another succeeds where it did not.
"""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import replace
from typing import Any

from layerscope.analysis.results.wording import count
from layerscope.errors import LayerscopeError, first_line
from layerscope.runs.workers.members import START_SECONDS, Handle, Member, why_not_started
from layerscope.runs.workers.tasks import Capacity, Failure, Task

log = logging.getLogger(__name__)

ATTEMPTS = 3
_FAILURES_IN_A_ROW = 10
_SECONDS_BETWEEN_LOOKS, _SECONDS_BETWEEN_NOTICES = 5.0, 60.0

Outcome = list[Any] | Failure


class Pool:
    def __init__(self, handles: Sequence[Handle]) -> None:
        """Returns once the first worker is ready. The others join as they come."""
        self._members = [Member(n, each, each.ready()) for n, each in enumerate(handles, 1)]
        self._first: Capacity | None = None
        # By number: why a worker was retired, where the user has yet to be told.
        self._untold: dict[int, str] = {}
        self._next_notice = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        while self._first is None:
            self._wait()
        self.capacity: Capacity = self._first

    def __len__(self) -> int:
        return len(self._members)

    def dispatch(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, Outcome]]:
        """Each question's outcome, exactly once.

        A worker holds one task, so nothing piles up; and none before it is ready, so a worker whose
        machine is gone holds up no question.
        """
        fresh, retries, failures = iter(tasks), deque[Task](), 0
        while True:
            self._hand_out(retries, fresh)
            if not retries and not any(each.task for each in self._members):
                if (waiting := next(fresh, None)) is None:
                    return
                retries.append(waiting)
            for member, task, outcome in self._wait():
                if not isinstance(outcome, Failure):
                    self._succeeded(member, task)
                elif again := self._failed(member, task, outcome):
                    retries.extendleft(again)
                    continue
                self._tell_of_retired()
                yield task, outcome
                failures = failures + 1 if isinstance(outcome, Failure) else 0
                if isinstance(outcome, Failure) and failures == _FAILURES_IN_A_ROW:
                    raise LayerscopeError(
                        f"{failures} questions in a row failed, the last because {outcome.reason}. "
                        "Finished work is safe."
                    )

    def _hand_out(self, retries: deque[Task], fresh: Iterator[Task]) -> None:
        for member in [each for each in self._members if each.awaited is None]:
            task = next((each for each in retries if member in self._fit_for(each.failed_on)), None)
            if task:
                retries.remove(task)
            elif member in self._fit_for(()):
                task = next(fresh, None)
            if task:
                member.task, member.awaited = task, member.handle.submit(task)

    def _fit_for(self, failed_on: Sequence[int]) -> list[Member]:
        """The best workers that there are for a task which those with these numbers have failed."""
        present = [each for each in self._members if each.is_expected]
        untried = [each for each in present if each.number not in failed_on]
        return [each for each in untried if not each.is_suspect] or untried or present

    def _wait(self) -> list[tuple[Member, Task, Outcome]]:
        """The tasks that have ended. It may return without any."""
        awaited = {each.awaited: each for each in self._members if each.awaited}
        done = wait(awaited, _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED).done
        ended: list[tuple[Member, Task, Outcome]] = []
        for future, member in awaited.items():
            if future not in done:
                continue
            task, error, member.task, member.awaited = member.task, future.exception(), None, None
            if task is None:
                if error:
                    self._retire(member, why_not_started(error))
                else:
                    self._admit(member, future.result())
            elif error:
                log.warning("A worker died, and is started again.")
                member.restart(self.capacity.precision)
                ended.append((member, task, Failure(f"its worker died ({first_line(error)})")))
            else:
                ended.append((member, task, future.result()))
        self._look_at_starting()
        return ended

    def _admit(self, member: Member, capacity: Capacity) -> None:
        # The first worker's choice holds for all, since precision defines results.
        self._first = self._first or capacity
        if capacity.precision != self._first.precision:
            member.restart(self._first.precision)

    def _look_at_starting(self) -> None:
        for member in [each for each in self._members if each.is_overdue]:
            why = member.handle.obstacle() or "It was still loading the model."
            self._retire(member, f"A worker did not start in {START_SECONDS // 60} minutes. {why}")
        starting = [each for each in self._members if each.is_starting]
        if starting and time.monotonic() >= self._next_notice:
            self._next_notice = time.monotonic() + _SECONDS_BETWEEN_NOTICES
            obstacle = next(filter(None, (each.handle.obstacle() for each in starting)), None)
            log.log(
                logging.WARNING if obstacle else logging.INFO,
                "Waiting for %d of %s. %s",
                len(starting),
                count(len(self), "worker"),
                obstacle or "The model is being loaded.",
            )

    def _succeeded(self, member: Member, task: Task) -> None:
        member.has_succeeded, member.failures = True, 0
        for other in self._among(task.failed_on):
            if other.is_suspect and other.task is None:
                self._retire(other, f"It failed where others did not: {other.last_reason}.")

    def _failed(self, member: Member, task: Task, failure: Failure) -> list[Task]:
        """What to try next. A batch that is at fault is halved until its question stands alone."""
        if failure.fatal:
            # A bad setting stops the others too, and then the error is all that there is to say.
            self._retire(member, failure.reason, quietly=True)
            return [task]
        member.failures, member.last_reason = member.failures + 1, failure.reason
        task = replace(task, failed_on=(*task.failed_on, member.number))
        tried, half = self._among(task.failed_on), len(task.questions) // 2
        others = any(each not in tried for each in self._fit_for(task.failed_on))
        if half:
            at_fault = len(tried) > 1 or not others
        else:
            sound = any(each.has_succeeded and not each.is_suspect for each in tried)
            at_fault = len(task.failed_on) >= ATTEMPTS and (sound or not others)
        if not at_fault:
            return [task]
        for each in tried:
            each.failures = max(0, each.failures - task.failed_on.count(each.number))
        parts = (task.questions[:half], task.questions[half:]) if half else ()
        return [Task(task.kind, part) for part in parts]

    def _among(self, numbers: Sequence[int]) -> list[Member]:
        return [each for each in self._members if each.number in numbers]

    def _retire(self, member: Member, reason: str, *, quietly: bool = False) -> None:
        if len(self) == 1:
            self._tell_of_retired(unless=reason)
            raise LayerscopeError(reason)
        self._members.remove(member)
        member.handle.close()
        self._untold[member.number] = reason
        if not quietly:
            self._tell_of_retired()

    def _tell_of_retired(self, unless: str | None = None) -> None:
        for number, reason in self._untold.items():
            if reason != unless:
                log.warning("Worker %d is retired. %s", number, reason)
        self._untold.clear()
