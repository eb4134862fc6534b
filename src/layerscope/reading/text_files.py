"""A file's bytes, unpacked, and its text."""

import gzip
import json
import logging
import re
import zlib
from pathlib import Path
from typing import IO, cast

from layerscope.errors import LayerscopeError, first_line
from layerscope.reading import limits

log = logging.getLogger(__name__)

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 2**22
# A UTF-8 sequence means damaged UTF-8; a run of high bytes means another script.
_NOT_WESTERN = re.compile(rb"[\xc2-\xc5][\x80-\xbf]|\xe2[\x80-\xbf]{2}|[\x80-\xff]{4}")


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


def decode(data: bytes, path: Path, encoding: str | None = None) -> str:
    """Unicode in any form, else Windows-1252 unless the bytes speak against it."""
    tried = encoding or json.detect_encoding(data)
    try:
        return data.decode(tried).removeprefix("\ufeff")
    except LookupError:
        raise LayerscopeError(f"--encoding {encoding!r} is not a known text encoding.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    if encoding is None and tried == "utf-8" and not _NOT_WESTERN.search(data):
        text = data.decode("cp1252", errors="replace")
        if "\ufffd" not in text:
            log.warning("%s is not UTF-8: read as Windows-1252. --encoding sets another.", path)
            return text
    raise LayerscopeError(
        f"{path}, line {line}: not valid {tried}. Save the file as UTF-8, or give --encoding."
    )
