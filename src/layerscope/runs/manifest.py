"""manifest.json: what a run is, and what must match for it to be carried on."""

from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import msgspec

from layerscope.config.answering import Answering
from layerscope.config.recipe import Recipe, Versus
from layerscope.config.sampling import Sampling
from layerscope.errors import LayerscopeError, first_line
from layerscope.runs.files import holds_keys, read_json, write_json

# Readers ignore keys that they do not know, so a new key that defines results needs a new format.
FORMAT_VERSION = 2
# A run keeps its format, so that the release that wrote it can still open it.
_SINCE_FORMAT_2 = {
    "model": ("fingerprint_2", "tokenizer", "revision"),
    "data": ("language",),
    "answering": ("max_answer_tokens", "segment_ids", "control_tokens"),
}
NEWER_SETTINGS = frozenset(name for names in _SINCE_FORMAT_2.values() for name in names) - {
    "language"
}
MANIFEST_NAME = "manifest.json"
# The shards mean nothing without it, so a copy lies beside it.
_COPY = "manifest.copy.json"
_LIBRARIES = ("layerscope", "torch", "transformers", "tokenizers", "numpy", "textblob")


@dataclass(frozen=True)
class ModelInfo:
    name: str
    fingerprint: str
    architecture: str
    blocks: int
    fingerprint_2: str | None = None
    # As the user gave them, if they did.
    tokenizer: str | None = None
    revision: str | None = None

    def matches(self, fingerprint: str, fingerprint_2: str) -> bool:
        return self.fingerprint == fingerprint and self.fingerprint_2 in (None, fingerprint_2)


@dataclass(frozen=True)
class DataInfo:
    name: str
    fingerprint: str
    layout: str
    questions: int
    english: bool
    has_unanswerable: bool
    # Its ISO 639 code.
    language: str | None = None

    @property
    def code(self) -> str:
        """Format 1 says only whether the data is English."""
        return self.language or ("en" if self.english else "und")


@dataclass(frozen=True)
class Manifest:
    model: ModelInfo
    data: DataInfo
    recipe_name: str
    recipe: Recipe
    answering: Answering
    precision: str
    sampling: Sampling
    # Questions to attribute in all, to tell a finished run from one that was stopped.
    planned: int
    versions: dict[str, str]
    # Whose tags the shards hold.
    tagger: str = "pattern"
    format_version: int = FORMAT_VERSION
    # Where the latest questions were measured. It may change while a run grows.
    device: str | None = None
    # What each answer is set against, in a study of contrasts.
    versus: Versus | None = None
    # Under --where or --pair-by the user's columns shape the seeded order, so this is its hash.
    order_fingerprint: str | None = None

    def defining(self) -> dict[str, Any]:
        """The settings that define results."""
        ordered = self.model.fingerprint_2 if self.format_version > 1 else None
        return {
            "model fingerprint": ordered or self.model.fingerprint,
            "data fingerprint": self.data.fingerprint,
            "language": "english" if self.data.english else "other",
            "seed": self.sampling.seed,
            "precision": self.precision,
            "versus": self.versus,
            "where": sorted(self.sampling.where),
            "pair_by": self.sampling.pair_by,
            "fingerprint of the questions that those choose": self.order_fingerprint,
            **asdict(self.answering),
            **{f"recipe's {name}": value for name, value in asdict(self.recipe).items()},
        }

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"format_version": self.format_version} | asdict(self)
        if self.format_version > 1:
            return stored
        del stored["device"], stored["versus"], stored["order_fingerprint"]
        for name in ("traces", "where", "pair_by"):
            del stored["sampling"][name]
        for part, names in _SINCE_FORMAT_2.items():
            stored[part] = {key: value for key, value in stored[part].items() if key not in names}
        return stored


def write_manifest(folder: Path, manifest: Manifest) -> None:
    for name in (MANIFEST_NAME, _COPY):
        write_json(folder / name, manifest.to_json())


def has_manifest(folder: Path) -> bool:
    return any(holds_keys(folder / name, ["format_version"]) for name in (MANIFEST_NAME, _COPY))


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_NAME
    if not holds_keys(path, ["format_version"]) and has_manifest(folder):
        path = folder / _COPY
    if not path.is_file():
        if any(folder.glob("shards/*.main.safetensors")):
            raise LayerscopeError(
                f"{path} is lost. Repeat the run's `study` command to recover it."
            )
        cause = f"it has no {MANIFEST_NAME}" if folder.is_dir() else "there is no such folder"
        raise LayerscopeError(f"{folder} is not a run: {cause}.")
    stored = read_json(path)
    found = stored.get("format_version")
    if not isinstance(found, int):
        raise LayerscopeError(f"{path} is not a layerscope manifest: it has no format version.")
    if found > FORMAT_VERSION:
        raise LayerscopeError(
            f"{folder} has run format {found}, and this layerscope reads up to {FORMAT_VERSION}. "
            "Upgrade layerscope."
        )
    try:
        manifest = msgspec.convert(stored, Manifest)
    except (msgspec.ValidationError, LayerscopeError) as error:
        raise LayerscopeError(f"{path} is damaged ({first_line(error)}).") from None
    return manifest


def library_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            versions[name] = "unknown"
    return versions
