"""A file's bytes, unpacked, and its text."""

import gzip
import json
import logging
import math
import re
import zlib
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from layerscope.data import limits
from layerscope.errors import LayerscopeError, first_line

log = logging.getLogger(__name__)

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 2**22
# How garbled, from 0 to 1, Windows-1252 may look. Short Western files look rather garbled.
_MOST_GARBLED = 0.9
_ACCENTED_WORD = re.compile(r"\w{0,12}[^\0-\x7f]\S{0,12}")


def too_large(path: Path) -> LayerscopeError:
    limit = limits.MAX_FILE_BYTES / 2**30
    return LayerscopeError(f"{path}: more than {limit:g} GiB unpacked, the limit. Split the file.")


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > limits.MAX_FILE_BYTES:
            raise too_large(path)
        with path.open("rb") as file:
            if not file.seekable():
                raise LayerscopeError(f"{path}: a pipe cannot be read. Save the data to a file.")
            packed = file.read(2) == _GZIP_MAGIC
            file.seek(0)
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=file) if packed else file)
            # Measured before it is kept, so an endless stream costs no memory.
            size = 0
            while chunk := stream.read(_CHUNK_BYTES):
                size += len(chunk)
                if size > limits.MAX_FILE_BYTES:
                    raise too_large(path)
            stream.seek(0)
            return stream.read(size)
    except FileNotFoundError:
        raise LayerscopeError(f"{path}: no such file.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LayerscopeError(f"{path}: the gzip data is damaged ({first_line(error)}).") from None
    except OSError as error:
        raise LayerscopeError(f"{path}: cannot be read ({error.strerror}).") from None


def decode(data: bytes, path: Path, encoding: str | None, remedy: str) -> str:
    """The named encoding, else Unicode in any form or Windows-1252.

    Other encodings are not guessed: given the choice, the library misreads short Western files.
    """
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except LookupError:
            raise LayerscopeError(
                f"--encoding {encoding!r} is not a known text encoding."
            ) from None
        except UnicodeError as error:
            raise LayerscopeError(f"{path}: not valid {encoding} ({error}).") from None
    forms = [json.detect_encoding(data).removesuffix("-sig"), "cp1252"]
    readings = from_bytes(data, cp_isolation=forms, threshold=math.inf, preemptive_behaviour=False)
    # Valid Unicode wins, since the library's own favourite for "¢" in UTF-8 is "Â¢".
    found = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if found is None or (found.encoding == "cp1252" and found.chaos > _MOST_GARBLED):
        raise LayerscopeError(f"{path}: neither Unicode nor Windows-1252. {remedy}")
    if found.encoding == "cp1252" and (word := _ACCENTED_WORD.search(str(found))):
        log.warning(
            "%s is not UTF-8, and was read as Windows-1252. Is %r garbled? %s",
            path,
            word[0],
            remedy,
        )
    return str(found).removeprefix("\ufeff")
