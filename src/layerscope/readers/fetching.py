"""Calling transformers' loaders quietly, and saying in one message why one failed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import huggingface_hub.utils
import transformers
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

from layerscope.errors import LayerscopeError, first_line

_HUB_SECONDS = 5
# Weights and descriptions. Any other file might belong to the tokenizer.
_NOT_SETTINGS = (
    *(".safetensors", ".bin", ".h5", ".msgpack", ".ot", ".onnx", ".tflite"),
    *(".md", ".gitattributes"),
)


@contextmanager
def environment(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Its load reports and bars repeat what we check and say ourselves."""
    settings = transformers.utils.logging
    verbosity, bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    # That also hides the hub's download bars, which a first-time user needs.
    if bars and sys.stderr.isatty():
        huggingface_hub.utils.enable_progress_bars()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if bars:
            settings.enable_progress_bar()


@contextmanager
def fetching(what: str, name: str) -> Iterator[None]:
    """`what` is "model" or "tokenizer"."""
    try:
        # Without this, a thread has the hub convert old weights, and downloads them again.
        with quiet_transformers(), environment("DISABLE_SAFETENSORS_CONVERSION", "1"):
            yield
    except LayerscopeError as error:
        raise LayerscopeError(f"{name}: {error}") from None
    except MemoryError:
        raise
    # The hub client, safetensors and tokenizers each raise errors of their own.
    except Exception as error:
        raise LayerscopeError(
            f"Could not load the {what} {name!r}: {_cause(error, name)}"
        ) from error


class Pinned(NamedTuple):
    """Keywords for transformers' loaders of a model's small files."""

    revision: str | None = None
    local_files_only: bool = False


def pinned(name: str, revision: str | None) -> Pinned:
    """The revision, tied to its commit. The hub is then asked once, and not for every file."""
    if Path(name).is_dir():
        return Pinned(revision)
    # If the hub cannot tell, the loaders will say why, or make do with the cache.
    with suppress(Exception):
        info = huggingface_hub.model_info(name, revision=revision, timeout=_HUB_SECONDS)
        names = [each.rfilename for each in info.siblings or ()]
        small = [each for each in names if "/" not in each and not each.endswith(_NOT_SETTINGS)]
        cached = (huggingface_hub.try_to_load_from_cache(name, n, None, info.sha) for n in small)
        if small and all(isinstance(each, str) for each in cached):
            return Pinned(info.sha, local_files_only=True)
    # Older releases of transformers cannot do this.
    resolve = getattr(transformers.utils.hub, "resolve_revision", None)
    return Pinned(resolve(name, revision) if resolve else revision)


def _cause(error: BaseException, name: str) -> str:
    """transformers words most of the hub's answers as a wrong name, so the answer is looked up."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, GatedRepoError):
            return "it is gated. Accept its terms on the hub, and log in with `hf auth login`."
        if isinstance(cause, RevisionNotFoundError):
            return "the hub has no such --revision of it."
        status = getattr(getattr(cause, "response", None), "status_code", 0)
        if status == 429:
            return (
                "the hub has had too many requests. Wait a while, or log in with `hf auth login`."
            )
        if status >= 500:
            return f"the hub is out of order (status {status}). Wait a while, or give a folder."
        cause = cause.__cause__ or cause.__context__
    hint = "" if Path(name).is_dir() else " Check its name and the network, or give a folder."
    return f"{first_line(error).rstrip('.')}.{hint}"
