"""A file's bytes, unpacked, and its text."""

import contextlib
import gzip
import json
import logging
import re
import zlib
from pathlib import Path
from typing import IO, cast

from charset_normalizer import from_bytes

from layerscope.data import limits
from layerscope.data.text.language import language_of
from layerscope.errors import LayerscopeError, first_line

log = logging.getLogger(__name__)

_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 2**22
# charset-normalizer rates how garbled a text looks, from 0 to 1.
_MOST_GARBLED = 0.05
# The library rates these languages no worse in Windows-1252 than in their own code pages, though
# they come out garbled ("Gdañsk").
_NOT_WESTERN = frozenset("az bs cs hr hu lt lv pl ro sk sl sr tr vi".split())
# The library looks at five samples of a file, and so can miss UTF-8 that was misread ("OrlÃ©ans").
_MISREAD_UTF_8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80|\xef\xbb\xbf")
_ACCENTED_WORD = re.compile(r"\w{0,12}[^\0-\x7f]\w{0,12}")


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
            # The size is measured first, so that a file which unpacks without end costs no memory.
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
        raise LayerscopeError(f"{path} cannot be read ({error.strerror}).") from None


def decode(
    data: bytes,
    path: Path,
    encoding: str | None = None,
    remedy: str = "Save it as UTF-8, or give --encoding.",
    doubts: list[str] | None = None,
) -> str:
    """The text in Unicode if it is valid as that, else in `encoding`, else in Windows-1252.

    Unicode comes first since one --encoding serves the data, the labels and the note.
    """
    # An encoding such as ISO-2022-JP uses only ASCII's bytes, which are valid UTF-8 too.
    if not (encoding and data.isascii()):
        with contextlib.suppress(UnicodeError):
            return data.decode(json.detect_encoding(data)).removeprefix("\ufeff")
    if encoding:
        try:
            return data.decode(encoding).removeprefix("\ufeff")
        except LookupError:
            raise LayerscopeError(
                f"--encoding {encoding!r} is not a known text encoding."
            ) from None
        except UnicodeError as error:
            raise LayerscopeError(f"{path} is not valid {encoding} ({error}).") from None
    # Given a choice of code pages, the library takes many Western files for Central European.
    western = from_bytes(data, cp_isolation=["cp1252"], threshold=_MOST_GARBLED).best()
    text = str(western)
    if western is None or _MISREAD_UTF_8.search(data) or language_of([text[:5000]]) in _NOT_WESTERN:
        raise LayerscopeError(
            f"{path} is not Unicode, and it does not look like Windows-1252. {remedy}"
        )
    if word := _ACCENTED_WORD.search(text):
        doubt = (
            f"{path.name} is not UTF-8, and was read as Windows-1252. "
            f"Is {word[0]!r} garbled? {remedy}"
        )
        if doubts is None:
            log.warning("%s", doubt)
        else:
            doubts.append(doubt)
    return text
