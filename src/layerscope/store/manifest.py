"""manifest.json: what a run is, and what must match for it to be carried on."""

from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import msgspec

from layerscope.errors import LayerscopeError, first_line
from layerscope.settings import Answering, Recipe, Sampling
from layerscope.store.files import read_json

# Readers ignore keys that they do not know, so a new key that defines results needs a new format.
FORMAT_VERSION = 2
# A run keeps its format, so that the release that wrote it can still open it.
_SINCE_FORMAT_2 = {"model": ("fingerprint_2",)}
MANIFEST_NAME = "manifest.json"
_LIBRARIES = ("layerscope", "torch", "transformers", "tokenizers", "numpy", "textblob")


@dataclass(frozen=True)
class ModelInfo:
    name: str
    fingerprint: str
    architecture: str
    blocks: int
    fingerprint_2: str | None = None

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

    def defining(self) -> dict[str, Any]:
        """The settings that define results."""
        ordered = self.model.fingerprint_2 if self.format_version > 1 else None
        return {
            "model fingerprint": ordered or self.model.fingerprint,
            "data fingerprint": self.data.fingerprint,
            "language": "english" if self.data.english else "other",
            "seed": self.sampling.seed,
            "precision": self.precision,
            **asdict(self.answering),
            **{f"recipe's {name}": value for name, value in asdict(self.recipe).items()},
        }

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"format_version": self.format_version} | asdict(self)
        for part, names in _SINCE_FORMAT_2.items() if self.format_version == 1 else ():
            stored[part] = {key: value for key, value in stored[part].items() if key not in names}
        return stored


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_NAME
    if not path.is_file():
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
        return msgspec.convert(stored, Manifest)
    except (msgspec.ValidationError, LayerscopeError) as error:
        raise LayerscopeError(f"{path} is damaged ({first_line(error)}).") from None


def library_versions() -> dict[str, str]:
    versions = {}
    for name in _LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            versions[name] = "unknown"
    return versions
