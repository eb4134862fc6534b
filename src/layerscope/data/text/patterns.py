"""Regular expressions that users give."""

from collections.abc import Iterator
from contextlib import contextmanager

import regex

from layerscope.errors import LayerscopeError

# One pattern may take at most this long on one text.
SECONDS = 5


def compiled(pattern: str, flag: str) -> regex.Pattern:
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError, MemoryError) as error:
        raise LayerscopeError(
            f"{flag}: {pattern[:80]!r} is no regular expression ({error})."
        ) from None


@contextmanager
def in_time(pattern: regex.Pattern) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        raise LayerscopeError(
            f"The pattern {pattern.pattern[:80]!r} takes more than {SECONDS} seconds on one text, "
            "the limit. Simplify it."
        ) from None
