"""The measured files of a run folder."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from layerscope.config.checking import CHECKS
from layerscope.data.records import Array
from layerscope.errors import DamagedFileError
from layerscope.runs.container import read_container, write_container
from layerscope.runs.pruning import KINDS, PRUNING_FOLDER, PruningResult, read_pruning
from layerscope.runs.records import (
    Checked,
    Measurement,
    Prediction,
    ReportInputs,
    RunColumns,
    Skipped,
    Traced,
    TracePlan,
)
from layerscope.runs.shards import decode_shard, decode_trace, encode_shard, encode_trace

# What a shard explains: the recipe's target, a random wrong span, or an untrained twin's answer.
ShardKind = Literal["main", "control", "twin-1", "twin-2", "twin-3"]
TWIN_KINDS: tuple[ShardKind, ...] = ("twin-1", "twin-2", "twin-3")
OnDamage = Callable[[DamagedFileError], None]

log = logging.getLogger(__name__)


def set_aside(error: DamagedFileError) -> None:
    log.warning("%s. Only that file is redone.", error)
    error.path.replace(error.path.with_suffix(".damaged"))


class RunFolder:
    """Each file is named by its question's rank in the seeded order, whoever measured it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write_shard(self, result: Measurement | Skipped, kind: ShardKind = "main") -> None:
        write_container(self._file("shards", result.rank, kind), *encode_shard(result))

    def read_shard(self, rank: int, kind: ShardKind = "main") -> Measurement | Skipped:
        return decode_shard(*self._read("shards", rank, kind))

    def shards(
        self, on_damage: OnDamage, kind: ShardKind = "main"
    ) -> Iterator[Measurement | Skipped]:
        for record, arrays in self._sound("shards", kind, on_damage):
            yield decode_shard(record, arrays)

    def write_states(self, rank: int, states: Array) -> None:
        limit = np.finfo(np.float16).max
        arrays = {"states": states.clip(-limit, limit).astype(np.float16)}
        write_container(self._file("shards", rank, "states"), {"rank": rank}, arrays)

    def states(self, on_damage: OnDamage) -> Iterator[tuple[int, Array]]:
        """Rank and hidden states [layer, token, unit] of the examples that keep them."""
        for record, arrays in self._sound("shards", "states", on_damage):
            yield record["rank"], arrays["states"].astype(np.float32)

    def write_predictions(self, predictions: Sequence[Prediction]) -> None:
        rank = predictions[0].rank
        record = {"rank": rank, "predictions": [asdict(e) | e.extras for e in predictions]}
        write_container(self._file("predictions", rank, "answers"), record, {})

    def predictions(self, on_damage: OnDamage) -> Iterator[Prediction]:
        for record, _ in self._sound("predictions", "answers", on_damage):
            for each in record["predictions"]:
                extras = {"numerical_words": each["numerical_words"]}
                yield msgspec.convert(each | {"extras": extras}, Prediction)

    def write_trace(self, result: Traced | Skipped) -> None:
        write_container(self._file("traces", result.rank, "pair"), *encode_trace(result))

    def traces(self, on_damage: OnDamage) -> Iterator[Traced | Skipped]:
        for record, arrays in self._sound("traces", "pair", on_damage):
            yield decode_trace(record, arrays)

    def write_trace_plan(self, plan: TracePlan) -> None:
        write_container(self._file("traces", 0, "plan"), {"rank": 0, "plan": asdict(plan)}, {})

    def trace_plan(self, on_damage: OnDamage) -> TracePlan | None:
        found = self._sound("traces", "plan", on_damage)
        return next((msgspec.convert(record["plan"], TracePlan) for record, _ in found), None)

    def write_columns(self, columns: RunColumns) -> None:
        record: dict[str, Any] = vars(columns) | {"rank": 0}
        arrays = {"id_hashes": record.pop("id_hashes")}
        write_container(self._file("columns", 0, "data"), record, arrays)

    def columns(self, on_damage: OnDamage) -> RunColumns:
        for record, arrays in self._sound("columns", "data", on_damage):
            return RunColumns(record["values"], record["keys"], record["clusters"], **arrays)
        return RunColumns()

    def write_report_inputs(self, inputs: ReportInputs) -> None:
        path = self._file("columns", 0, "report")
        if inputs != ReportInputs() or path.exists():
            write_container(path, vars(inputs) | {"rank": 0}, {})

    def report_inputs(self, on_damage: OnDamage) -> ReportInputs:
        for record, _ in self._sound("columns", "report", on_damage):
            return ReportInputs(record["labels"], record["note"])
        return ReportInputs()

    def write_check(self, checked: Checked) -> None:
        path = self._file("checks", checked.rank, checked.check)
        write_container(
            path, {"rank": checked.rank, "format_version": checked.format_version}, checked.arrays
        )

    def checks(self, on_damage: OnDamage) -> Iterator[Checked]:
        for check in CHECKS:
            for record, arrays in self._sound("checks", check, on_damage):
                yield Checked(record["rank"], check, arrays, record.get("format_version", 1))

    def pruning(self, on_damage: OnDamage) -> Iterator[PruningResult]:
        for kind in KINDS:
            try:
                if result := read_pruning(self.path / PRUNING_FOLDER / kind):
                    yield result
            except DamagedFileError as error:
                on_damage(error)

    def _file(self, directory: str, rank: int, kind: str) -> Path:
        return self.path / directory / f"{rank:07d}.{kind}.safetensors"

    def _read(self, directory: str, rank: int, kind: str) -> tuple[Any, dict[str, Array]]:
        path = self._file(directory, rank, kind)
        record, arrays = read_container(path)
        if record.get("skipped", record)["rank"] != rank:
            raise DamagedFileError(f"{path} is damaged (it holds another question)", path)
        return record, arrays

    def _sound(
        self, directory: str, kind: str, on_damage: OnDamage
    ) -> Iterator[tuple[Any, dict[str, Array]]]:
        for path in sorted((self.path / directory).glob(f"{'[0-9]' * 7}.{kind}.safetensors")):
            try:
                yield self._read(directory, int(path.name[:7]), kind)
            except DamagedFileError as error:
                on_damage(error)
