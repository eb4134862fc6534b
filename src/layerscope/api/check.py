"""Checking how far a run's attributions can be believed."""

import itertools
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from layerscope.analysis.features import WordView
from layerscope.analysis.papers.claims import Claims
from layerscope.analysis.results.estimate import Estimate
from layerscope.api.preflight import model_of_run
from layerscope.api.run import Run
from layerscope.checks.section import Checks, check_named
from layerscope.checks.twin import Dealt, twin_questions
from layerscope.checks.work import Asked, CheckJob
from layerscope.config.analysis import Analysis
from layerscope.config.calls import takes
from layerscope.config.checking import CHECKS, TWIN, Checking
from layerscope.config.commands import CheckCall
from layerscope.config.execution import Execution, Spreading
from layerscope.config.recipe import Recipe
from layerscope.errors import DamagedFileError, LayerscopeError
from layerscope.progress import announce, announce_device, showing_progress, track
from layerscope.readers.reader import Reader
from layerscope.report.build import extend_report
from layerscope.report.contents import Report
from layerscope.runs.files import locked
from layerscope.runs.folder import TWIN_KINDS, RunFolder, ShardKind, set_aside
from layerscope.runs.manifest import Manifest, read_manifest
from layerscope.runs.older_runs import as_first_release_ran, misplaced_pads, refuse_mixing
from layerscope.runs.records import Checked, Measurement
from layerscope.runs.workers.local import start_workers
from layerscope.runs.workers.pool import Outcome, Pool
from layerscope.runs.workers.tasks import Failure, Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CheckResults:
    """All the checks that a run now holds.

    Attributes:
        path: The run's folder.
        verdicts: By check and layer: "passed", "failed", "inconclusive" or "not applicable".
        statistics: By check: `mean`, `low` and `high`, each with a number for each layer.
        learned: By claim, whether most of its effect comes from training: "yes", "no",
            "undecided", or "untested" if it is not supported or no untrained twin was run.
    """

    path: Path
    verdicts: dict[str, list[str]]
    statistics: dict[str, Estimate] = field(repr=False)
    learned: dict[str, str] = field(repr=False)
    _report: Report = field(repr=False)


@takes(CheckCall)
def check(call: CheckCall) -> CheckResults:
    """Test how far a run's attributions can be believed, and add that to its report.

    The same call carries on checks that were stopped, and a larger `n` extends them.
    """
    checking, execution = Checking.pick(call.given), Execution.pick(call.given)
    spreading = Spreading.pick(call.given)
    path = call.run.path if isinstance(call.run, Run) else Path(call.run)
    manifest, folder = read_manifest(path), RunFolder(path)
    if execution.precision not in ("auto", manifest.precision):
        raise LayerscopeError(f"{path} was measured in {manifest.precision}, and is checked in it.")
    if call.max_answer_tokens not in (None, longest := manifest.answering.longest_answer):
        raise LayerscopeError(
            f"{path} has --max-answer-tokens {longest}, and is checked with that."
        )
    with locked(path), showing_progress(call.progress):
        done = {
            (each.rank, each.check): each
            for each in folder.checks(set_aside)
            if check_named(each.check).newer_arrays <= each.arrays.keys()
        }
        sample = _sample(folder, manifest, checking.n)
        names = checking.only or (*CHECKS, TWIN)
        wanted = list(itertools.product(sample, (name for name in names if name != TWIN)))
        todo = [(each, name) for each, name in wanted if (each.rank, name) not in done]
        dealt = twin_questions(folder, manifest, sample) if TWIN in names else {}
        if todo or dealt:
            reader = model_of_run(manifest, call.model, call.tokenizer, call.revision)
            if any(name == "baseline" for _, name in todo):
                todo += _with_wrong_pads(folder, reader, done.values())
                _warn_of_missing_baselines(reader, manifest.recipe)
            with start_workers(
                reader, _job(folder, manifest, reader, call.given), spreading
            ) as pool:
                announce_device(pool.capacity.device, pool.capacity.precision)
                _measure(folder, pool, todo, dealt, max(0, len(wanted) - len(todo)))
        announce("Writing the report")
        report = extend_report(folder, manifest)
    checks = report[Checks].checks if Checks in report else {}
    if wanted and not checks:
        raise LayerscopeError(f"No question of {path} could be checked.")
    return CheckResults(
        path,
        verdicts={name: each.verdicts for name, each in checks.items()},
        statistics={name: each.statistic for name, each in checks.items()},
        learned={each.claim: each.learned for each in report[Claims].claims},
        _report=report,
    )


def _with_wrong_pads(
    folder: RunFolder, reader: Reader, done: Iterable[Checked]
) -> list[tuple[Measurement, str]]:
    """The baseline checks that must be redone before corrected ones may stand beside them."""
    old = [each for each in done if each.check == "baseline" and each.format_version == 1]
    if not old or not misplaced_pads(reader):
        return []
    log.warning(
        "Release 0.1.0 gave this model's pads wrong positions, so its baseline checks are redone."
    )
    shards = (folder.read_shard(each.rank) for each in old)
    return [(shard, "baseline") for shard in shards if isinstance(shard, Measurement)]


def _job(
    folder: RunFolder, manifest: Manifest, reader: Reader, options: Mapping[str, Any]
) -> CheckJob:
    if manifest.format_version == 1:
        manifest = as_first_release_ran(manifest, reader)
    refuse_mixing(folder, manifest, reader)
    execution = Execution.pick({**options, "precision": manifest.precision})
    return CheckJob(execution, manifest, Spreading.pick(options).batch_questions)


def _warn_of_missing_baselines(reader: Reader, recipe: Recipe) -> None:
    usual = ["mask", "pad"] if recipe.is_flow else ["zero", "mask", "pad"]
    for name in sorted({*usual} - {*reader.baselines(recipe), recipe.baseline}):
        why = "no integral converges from it" if name == "zero" else "there is no such token"
        log.warning("The baseline check leaves out the %s baseline, since %s.", name, why)


def _measure(
    folder: RunFolder, workers: Pool, todo: list[tuple[Measurement, str]], dealt: Dealt, done: int
) -> None:
    at_once = workers.capacity.questions_at_once
    # The long tasks come first, so that all workers end at about the same time.
    tasks = _check_tasks(folder, todo) + [
        Task(kind, questions[first : first + at_once])
        for kind, questions in dealt.items()
        for first in range(0, len(questions), at_once)
    ]
    with track("Checking", done + sum(len(each.questions) for each in tasks), done) as advance:
        for task, outcome in workers.dispatch(tasks):
            _store(folder, task, outcome)
            advance(len(task.questions))


def _check_tasks(folder: RunFolder, todo: list[tuple[Measurement, str]]) -> list[Task]:
    """For each question the checks that share passes, and then each of the others."""
    ranks = {each.rank for each, name in todo if name == "baseline"}
    controls = folder.shards(lambda _: None, "control")
    wrong = {c.rank: c for c in controls if isinstance(c, Measurement) and c.rank in ranks}
    together: dict[int, list[Asked]] = {}
    alone: list[list[Asked]] = []
    for each, name in todo:
        asked = Asked(name, each, wrong.get(each.rank))
        if check_named(name).integrand:
            together.setdefault(each.rank, []).append(asked)
        else:
            alone.append([asked])
    return [Task("checks", each) for each in (*together.values(), *alone)]


def _store(folder: RunFolder, task: Task, outcome: Outcome) -> None:
    first, of_twin = task.questions[0], task.kind in TWIN_KINDS
    if isinstance(outcome, Failure):
        what = "untrained twin" if of_twin else f"{first.check} check"
        example = first.example if of_twin else first.measured.example
        log.warning("No %s of id %r: %s.", what, example.id, outcome.reason)
    elif of_twin:
        for result in outcome:
            folder.write_shard(result, cast(ShardKind, task.kind))
    else:
        for result in outcome:
            folder.write_check(result)


def _sample(folder: RunFolder, manifest: Manifest, n: int) -> list[Measurement]:
    """The first questions of the general averages, so that a larger `n` extends the sample."""

    def on_damage(error: DamagedFileError) -> None:
        log.warning("%s, so it is not checked.", error)

    averaged = (
        each
        for each in folder.shards(on_damage)
        if isinstance(each, Measurement)
        and each.rank < manifest.sampling.n
        and not WordView(each, manifest.recipe, Analysis()).abstained
    )
    if not (sample := list(itertools.islice(averaged, min(n, manifest.sampling.n)))):
        raise LayerscopeError(
            f"{folder.path} holds no answered question to check. `study` attributes some."
        )
    return sample
