"""Finding installed fonts for the characters that matplotlib's own font lacks."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

USUAL_FONT = "DejaVu Sans"


def fonts_for(characters: Iterable[str]) -> tuple[list[str], set[str]]:
    """The families to try in turn, and the characters that none of them has."""
    visible = {each for each in characters if unicodedata.category(each)[0] not in "CZ"}
    lacking = visible - _characters(font_manager.findfont(USUAL_FONT)) if visible else visible
    families = [USUAL_FONT]
    for name, path in _installed().items() if lacking else ():
        if held := lacking & _characters(path):
            families.append(name)
            lacking -= held
        if not lacking:
            break
    return families, lacking


@lru_cache(maxsize=4)
def _characters(path: str) -> set[str]:
    with suppress(OSError, RuntimeError):
        return set(map(chr, FT2Font(path).get_charmap()))
    return set()


@cache
def _installed() -> dict[str, str]:
    """The regular file of each family that has one."""
    manager = font_manager.fontManager
    # Its list is cached, and lacks the fonts that were installed later.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, NotImplementedError):
            manager.addfont(path)
    # Its "Last Resort" font has a box for every character.
    fonts = (font for font in manager.ttflist if "Last Resort" not in font.name)
    regular = (font for font in fonts if font.style == "normal" and font.weight in (400, "normal"))
    return {
        font.name: font.fname for font in sorted(regular, key=lambda font: (font.name, font.fname))
    }
