"""Which language a text is in."""

from collections.abc import Iterable
from functools import cache
from typing import Any

_CHARACTERS_OF_A_PASSAGE = 300
# A few words fit many languages, so English is kept unless another is ten times as likely.
_ODDS_AGAINST_ENGLISH = 10
# The identifier names these varieties of Chinese and Arabic, which are scored by the same rules.
_WRITTEN_AS = {"wuu": "zh", "yue": "zh", "arz": "ar", "ary": "ar"}


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def excerpt(question: str, passage: str) -> str:
    return f"{question[:_CHARACTERS_OF_A_PASSAGE]} {passage[:_CHARACTERS_OF_A_PASSAGE]}"


def language_of(excerpts: Iterable[str], named: str = "auto") -> str:
    """Returns the ISO 639 code of the excerpts' language. `named` is the value of --language."""
    if named not in ("auto", "other"):
        return "en" if named == "english" else named
    chances = dict(_identifier().rank("\n".join(excerpts)))
    english = chances.pop("en")
    best = max(chances, key=chances.__getitem__)
    if named == "auto" and _ODDS_AGAINST_ENGLISH * english >= chances[best]:
        return "en"
    # A text that is plainly English but is named "other" gets no language's articles.
    return _WRITTEN_AS.get(best, best) if chances[best] >= english else "und"
