"""What `study` and `trace` both do to a run's folder, before and around their own work."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from layerscope.config.execution import Execution, Spreading
from layerscope.data.dataset import Dataset
from layerscope.progress import announce_device
from layerscope.readers.reader import Reader
from layerscope.runs.files import refuse_foreign_folder
from layerscope.runs.folder import RunFolder, set_aside
from layerscope.runs.manifest import (
    MANIFEST_NAME,
    DataInfo,
    Manifest,
    ModelInfo,
    has_manifest,
    write_manifest,
)
from layerscope.runs.older_runs import refuse_mixing
from layerscope.runs.study.resuming import has_shards
from layerscope.runs.study.selection import Selection
from layerscope.runs.study.work import StudyJob
from layerscope.runs.workers.local import start_workers
from layerscope.runs.workers.pool import Pool


def own_folder(out: Path) -> RunFolder:
    folder = RunFolder(out)
    if not has_manifest(out) and not has_shards(folder):
        refuse_foreign_folder(out, MANIFEST_NAME, ["format_version"], "--out")
    return folder


@contextmanager
def working(
    folder: RunFolder,
    manifest: Manifest,
    reader: Reader,
    execution: Execution,
    spreading: Spreading,
) -> Iterator[Pool]:
    """Starts the workers, and writes the manifest with the device and precision that they chose."""
    refuse_mixing(folder, manifest, reader)
    job = StudyJob(
        replace(execution, precision=manifest.precision),  # type: ignore[arg-type]
        manifest.answering,
        manifest.recipe,
        manifest.data.code,
        manifest.sampling.seed,
        spreading.batch_questions,
    )
    with start_workers(reader, job, spreading) as workers:
        first = workers.capacity
        announce_device(first.device, first.precision)
        write_manifest(
            folder.path, replace(manifest, precision=first.precision, device=first.device)
        )
        yield workers


def keep_columns(folder: RunFolder, selection: Selection, ids: Collection[str]) -> None:
    """Stores the data's columns as they are today, for these questions and all earlier ones."""
    folder.write_columns(selection.columns({*ids, *folder.columns(set_aside).values}))


def identify(reader: Reader, dataset: Dataset) -> tuple[ModelInfo, DataInfo]:
    first, second = reader.fingerprints
    architecture = reader.checkpoint.model.config.model_type
    model = ModelInfo(
        reader.name,
        first,
        architecture,
        reader.blocks,
        second,
        reader.checkpoint.tokenizer_name,
        reader.checkpoint.revision,
    )
    return model, DataInfo(
        # Reports get passed on, and the folders above the file are nobody else's business.
        Path(dataset.name).name,
        dataset.fingerprint(),
        dataset.layout,
        len(dataset.examples),
        dataset.english,
        dataset.has_unanswerable,
        dataset.language,
    )
