"""Calling transformers' loaders quietly, and saying in one message why one failed."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub.utils
import transformers
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

from layerscope.errors import LayerscopeError, first_line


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


def resolved(name: str, revision: str | None) -> str | None:
    """The revision, tied to its commit. The hub is then asked once, and not for every file."""
    # Older releases of transformers cannot do that.
    resolve = getattr(transformers.utils.hub, "resolve_revision", None)
    return resolve(name, revision) if resolve else revision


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
