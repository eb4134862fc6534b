"""Which column of a flat record holds what."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from layerscope.config.reading import Reading
from layerscope.errors import LayerscopeError, RecordError

# Each role's column may have these names. If a file has several of them, the first wins.
_NAMES = {
    "id": ("question_id", "qid", "qas_id", "id"),
    "question": ("question", "question_text", "query", "questions"),
    "context": (
        "context",
        "passage",
        "plot",
        "paragraph",
        "document",
        "story",
        "story_text",
        "text",
    ),
    "answer": (
        "answers",
        "answers_text",
        "answer",
        "answer_text",
        "gold_answer",
        "answer_char_ranges",
        "answer_token_ranges",
        "human_ans_indices",
    ),
    "start": ("answer_start", "answers_answer_start", "answer_starts", "start"),
    "end": ("answer_end",),
    "answer_id": ("answer_id",),
    "title": ("title",),
    "is_impossible": ("is_impossible",),
    "no_answer": ("no_answer",),
    "original_answers": ("original_answers",),
    "accepted_answers": ("accepted_answers",),
}


class SheetRow(dict[str, Any]):
    """A row of CSV or of a workbook. Its text may spell out a list, a number or a missing value."""


class NestedRow(dict[str, Any]):
    """A question's row, with the fields of its paragraph or article as columns of the user's."""

    def __init__(self, inherited: Mapping[str, Any], own: Mapping[str, Any]) -> None:
        super().__init__(own)
        self.inherited = inherited


def plain_name(name: Any) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def _candidates(role: str, reading: Reading) -> list[str]:
    chosen = getattr(reading, f"{role}_column", None)
    return [plain_name(name) for name in ([chosen] if chosen else _NAMES[role])]


def is_header(cells: Iterable[Any], reading: Reading) -> bool:
    return not _missing_roles(cells, reading)


def _missing_roles(names: Iterable[Any], reading: Reading) -> list[str]:
    present = set(map(plain_name, names))
    return [role for role in reading.required if present.isdisjoint(_candidates(role, reading))]


def is_recognised(name: str) -> bool:
    """Whether a column of this name would be given a role, and not be kept as the user's."""
    known = (each for role, names in _NAMES.items() if role != "answer_id" for each in names)
    return plain_name(name) in map(plain_name, known)


def has_answer_column(names: Iterable[Any]) -> bool:
    return not set(map(plain_name, names)).isdisjoint(map(plain_name, _NAMES["answer"]))


def has_id_column(names: Iterable[Any], reading: Reading) -> bool:
    return not set(map(plain_name, names)).isdisjoint(_candidates("id", reading))


def header_roles(header: Sequence[str], source: str, reading: Reading) -> dict[str, str]:
    """Map each column that has a role to that role. A faulty header stops the whole file."""
    try:
        columns = find_columns(tuple(header), reading)
    except RecordError as error:
        raise LayerscopeError(f"{source}: {error}.") from None
    return {name: role for role, name in columns.items()}


@lru_cache(maxsize=256)
def find_columns(names: tuple[Any, ...], reading: Reading) -> dict[str, Any]:
    """Map each role that the record has to its column."""
    if not is_header(names, reading):
        raise RecordError(unrecognised_columns(names, reading))
    found = {}
    # A file of labels has ids alone. Its other columns are the user's, whatever their names.
    for role in _NAMES if "question" in reading.required else reading.required:
        for candidate in _candidates(role, reading):
            matches = [name for name in names if plain_name(name) == candidate]
            if len(matches) > 1:
                raise RecordError(f"two columns are named {matches[0]!r}; rename one")
            if matches:
                found[role] = matches[0]
                break
        if role not in found and (chosen := getattr(reading, f"{role}_column", None)):
            raise RecordError(f"there is no column {chosen!r} among {_listed(names)}")
    if "answer" not in found and "start" in found:
        # Haystack calls the answer "text", beside a passage that has a name of its own.
        texts = [
            name for name in names if plain_name(name) == "text" and name not in found.values()
        ]
        found |= {"answer": texts[0]} if texts else {}
    return found


def unrecognised_columns(names: Sequence[Any], reading: Reading) -> str:
    missing = _missing_roles(names, reading)
    flags = " and ".join(f"--{role}-column" for role in missing)
    among = f" among {_listed(names)}" if names else ""
    remedy = "call it `id`" if missing == ["id"] else f"name it with {flags}"
    return f"no {' or '.join(missing)} column{among}; {remedy}"


def _listed(names: Sequence[Any]) -> str:
    return ", ".join(repr(str(name)[:30]) for name in names[:12])
