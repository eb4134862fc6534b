"""What `study` and `trace` both do to a run's folder, before and around their own work."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from layerscope.commands.older_runs import refuse_mixing
from layerscope.commands.progress import announce_device
from layerscope.commands.study.resuming import has_shards
from layerscope.commands.study.selection import Selection
from layerscope.commands.study.work import StudyJob
from layerscope.model.reader import Reader
from layerscope.reading.dataset import FIRST_SAMPLE, Dataset, Source, read_dataset
from layerscope.records import Measurement
from layerscope.settings import Execution, Reading, Spreading
from layerscope.store.files import refuse_foreign_folder
from layerscope.store.folder import RunFolder, set_aside
from layerscope.store.manifest import (
    MANIFEST_NAME,
    DataInfo,
    Manifest,
    ModelInfo,
    has_manifest,
    read_manifest,
    write_manifest,
)
from layerscope.workers.local import start_workers
from layerscope.workers.pool import Pool


def own_folder(out: Path) -> RunFolder:
    folder = RunFolder(out)
    if not has_manifest(out) and not has_shards(folder):
        refuse_foreign_folder(out, MANIFEST_NAME, ["format_version"], "--out")
    return folder


def data_for(folder: RunFolder, data: Source | None, reading: Reading) -> Dataset:
    """With no data, a run goes on with whichever bundled sample it was begun on."""
    if data is None and (has_manifest(folder.path) or has_shards(folder)):
        first = read_dataset(FIRST_SAMPLE, reading)
        if has_manifest(folder.path):
            same = read_manifest(folder.path).data.fingerprint == first.fingerprint()
        else:
            shards = folder.shards(lambda _: None)
            same = any(isinstance(s, Measurement) and s.example in first.examples for s in shards)
        if same:
            return first
    return read_dataset(data, reading)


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
