"""Which language a text is in."""

from collections.abc import Iterable
from functools import cache
from typing import Any

_CHARACTERS_OF_EACH = 300
# A few words fit many languages, so English is kept unless another is ten times as likely.
_ODDS_AGAINST_ENGLISH = 10


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def language_of(texts: Iterable[str]) -> str:
    """Its ISO 639 code."""
    chances = dict(_identifier().rank("\n".join(text[:_CHARACTERS_OF_EACH] for text in texts)))
    chances["en"] *= _ODDS_AGAINST_ENGLISH
    return max(chances, key=chances.__getitem__)


def looks_english(texts: Iterable[str], language: str = "auto") -> bool:
    return language_of(texts) == "en" if language == "auto" else language == "english"
