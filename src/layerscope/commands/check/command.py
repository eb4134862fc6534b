"""Checking how far a run's attributions can be believed."""

import itertools
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from layerscope.analysis.features import WordView
from layerscope.commands.check.trial import Checker
from layerscope.commands.preflight import model_of_run
from layerscope.commands.progress import track
from layerscope.commands.study.plan import set_aside
from layerscope.errors import DamagedFileError, LayerscopeError, RecordError
from layerscope.model.engine import Engine
from layerscope.records import Measurement
from layerscope.report.build import rebuild_report
from layerscope.settings import CHECKS, Analysis, Checking, Execution
from layerscope.store.files import locked
from layerscope.store.folder import RunFolder
from layerscope.store.manifest import Manifest, read_manifest

log = logging.getLogger(__name__)


def check(run: Path, model: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Measure what the run's folder lacks, rebuild its report, and return its summary."""
    checking, execution = Checking.pick(options), Execution.pick(options)
    manifest, folder = read_manifest(run), RunFolder(run)
    if execution.precision not in ("auto", manifest.precision):
        raise LayerscopeError(f"{run} was measured in {manifest.precision}, and is checked in it.")
    with locked(run):
        done = {(each.rank, each.check) for each in folder.checks(set_aside)}
        wanted = list(
            itertools.product(_sample(folder, manifest, checking.n), checking.only or CHECKS)
        )
        if todo := [(each, name) for each, name in wanted if (each.rank, name) not in done]:
            checkpoint = model_of_run(manifest, model)
            execution = replace(execution, precision=manifest.precision)  # type: ignore[arg-type]
            engine = Engine(checkpoint, manifest.answering, execution)
            checker = Checker(engine, checkpoint.model, manifest.recipe, manifest.sampling.seed)
            with track("Checking", len(wanted), True, len(wanted) - len(todo)) as advance:
                for measured, name in todo:
                    try:
                        folder.write_check(checker.run(name, measured))
                    except RecordError as error:
                        log.warning("No %s check of id %r: %s.", name, measured.example.id, error)
                    advance(1)
        log.info("Writing the report")
        return rebuild_report(folder, manifest)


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
    if not (sample := list(itertools.islice(averaged, n))):
        raise LayerscopeError(f"{folder.path} holds no answered question to check.")
    return sample
