"""Checking how far a run's attributions can be believed."""

import itertools
import logging
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from layerscope.analysis.features import WordView
from layerscope.analysis.sections.claims import Claims
from layerscope.checks.section import Checks, check_named
from layerscope.commands.older_runs import as_first_release_ran, misplaced_pads, refuse_mixing
from layerscope.commands.preflight import model_of_run
from layerscope.commands.progress import announce, announce_device, showing_progress, track
from layerscope.commands.study.plan import set_aside
from layerscope.commands.twin import Dealt, attribute_twin, twin_questions
from layerscope.errors import DamagedFileError, LayerscopeError, OutOfMemoryError, RecordError
from layerscope.keywords import CheckKeywords, shows_keywords
from layerscope.methods.trial import ModelTrial
from layerscope.model.reader import Reader
from layerscope.records import Checked, Measurement
from layerscope.report.build import build_report, present_analysis
from layerscope.report.contents import Report
from layerscope.results.estimate import Estimate
from layerscope.run import Run
from layerscope.settings import CHECKS, TWIN, Analysis, Checking, Execution
from layerscope.store.files import locked
from layerscope.store.folder import RunFolder
from layerscope.store.manifest import FORMAT_VERSION, Manifest, read_manifest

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


@shows_keywords
def check(
    run: Run | str | os.PathLike[str],
    model: Any = None,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    max_answer_tokens: int | None = None,
    progress: bool = True,
    **options: Unpack[CheckKeywords],
) -> CheckResults:
    """Test how far a run's attributions can be believed, and add that to its report.

    The same call carries on checks that were stopped, and a larger `n` extends them.

    Args:
        run: A run, or its folder.
        model, tokenizer, revision: The run's model, if it is no longer where the run says.
        max_answer_tokens: If given, it must be the run's.
        options: The other flags of `layerscope check`.
    """
    checking, execution = Checking.pick(options), Execution.pick(options)
    path = run.path if isinstance(run, Run) else Path(run)
    manifest, folder = read_manifest(path), RunFolder(path)
    if execution.precision not in ("auto", manifest.precision):
        raise LayerscopeError(f"{path} was measured in {manifest.precision}, and is checked in it.")
    if max_answer_tokens not in (None, longest := manifest.answering.max_answer_tokens):
        raise LayerscopeError(
            f"{path} has --max-answer-tokens {longest}, and is checked with that."
        )
    with locked(path), showing_progress(progress):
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
            reader = model_of_run(manifest, model, tokenizer, revision)
            if any(name == "baseline" for _, name in todo):
                todo += _with_wrong_pads(folder, reader, done.values())
            _measure(folder, manifest, reader, execution, todo, max(len(wanted), len(todo)), dealt)
        announce("Writing the report")
        report = build_report(folder, manifest, present_analysis(path))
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


def _measure(
    folder: RunFolder,
    manifest: Manifest,
    reader: Reader,
    execution: Execution,
    todo: list[tuple[Measurement, str]],
    total: int,
    dealt: Dealt,
) -> None:
    if manifest.format_version == 1:
        manifest = as_first_release_ran(manifest, reader)
    refuse_mixing(folder, manifest, reader)
    execution = Execution.pick(vars(execution) | {"precision": manifest.precision})
    engine, seed = reader.engine(manifest.answering, execution), manifest.sampling.seed
    announce_device(engine.device, engine.precision)
    if any(name == "baseline" for _, name in todo):
        for name in {"zero", "mask", "pad"} - {*reader.baselines, manifest.recipe.baseline}:
            why = "no integral converges from it" if name == "zero" else "there is no such token"
            log.warning("The baseline check leaves out the %s baseline, since %s.", name, why)
    try:
        with track("Checking", total, total - len(todo)) as advance:
            for measured, name in todo:
                trial = ModelTrial(engine, measured, manifest.recipe, seed, reader.baselines)
                try:
                    arrays = check_named(name).measure(trial)
                    folder.write_check(Checked(measured.rank, name, arrays, FORMAT_VERSION))
                except RecordError as error:
                    log.warning("No %s check of id %r: %s.", name, measured.example.id, error)
                advance(1)
        attribute_twin(folder, manifest, reader, execution, dealt)
    except OutOfMemoryError:
        raise OutOfMemoryError("Free some memory, or change --device.") from None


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
