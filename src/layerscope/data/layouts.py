"""The layouts of data sets and annotation tools, each turned into flat rows.

A layout's function takes one record. It returns the record's rows, or None if the record has
another layout.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from layerscope.config.reading import Reading
from layerscope.data.cells import (
    as_list,
    as_offset,
    as_text,
    as_truth,
    is_missing,
    written_collection,
)
from layerscope.data.columns import (
    NestedRow,
    SheetRow,
    has_answer_column,
    has_question_column,
    plain_name,
)
from layerscope.data.matching import from_utf16_units
from layerscope.data.passages import by_item
from layerscope.errors import RecordError


@dataclass(frozen=True)
class LeftOut:
    """A question that is no fault of the file's, but has no place in a study."""

    # The reason completes the sentence "They were left out, since ...".
    reason: str


Record = Mapping[str, Any]
# A faulty question is returned as its error, so that its neighbours can still be read.
Row = Record | RecordError | LeftOut


@dataclass(frozen=True)
class Layout:
    name: str
    rows: Callable[[Record], list[Row] | None]
    # This maps each setting that names a column to the fields that `rows` already takes for it.
    takes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def reading_of_rows(self, reading: Reading) -> Reading:
        """Drops each column flag that names the very field which the layout already takes."""
        for setting, names in self.takes.items():
            if plain_name(getattr(reading, setting) or "") in map(plain_name, names):
                cleared: dict[str, Any] = {setting: None}
                reading = replace(reading, **cleared)
        return reading


def flatten(record: Any) -> tuple[Layout, list[Row]]:
    if not isinstance(record, Mapping):
        raise RecordError(f"expected named fields, found {type(record).__name__}")
    return next((each, rows) for each in LAYOUTS if (rows := each.rows(record)) is not None)


def objects(record: Record, key: str) -> list[Record]:
    items = as_list(record.get(key))
    if items is None or not all(isinstance(item, Mapping) for item in items):
        raise RecordError(f"{key!r} is not a list of objects")
    return items


def other_fields(record: Record, *taken: str, id_as: str | None = None) -> dict[str, Any]:
    """The fields besides `taken`. `id_as` renames the id, which is not its questions' id."""
    return {
        id_as if name == "id" and id_as else name: value
        for name, value in record.items()
        if name not in taken
    }


def squad_rows(record: Record) -> list[Row] | None:
    """SQuAD: an article holds paragraphs, which hold questions."""
    if "paragraphs" not in record or _is_one_question(record):
        return None
    rows: list[Row] = []
    for number, paragraph in enumerate(objects(record, "paragraphs"), 1):
        shared = {"title": record.get("title"), "context": paragraph.get("context")}
        inherited = other_fields(record, "paragraphs", id_as="article_id")
        inherited |= other_fields(paragraph, "qas", id_as="paragraph_id")
        try:
            rows += [NestedRow(inherited, {**each, **shared}) for each in objects(paragraph, "qas")]
        except RecordError as error:
            rows.append(RecordError(f"in paragraph {number}, {error}"))
    return rows


def _is_one_question(record: Record) -> bool:
    """Whether the record's paragraphs are one question's passages, as MuSiQue's are."""
    paragraphs = as_list(record["paragraphs"]) or ()
    holds_questions = any(isinstance(each, Mapping) and "qas" in each for each in paragraphs)
    return has_question_column(record) and not holds_questions


def duorc_rows(record: Record) -> list[Row] | None:
    """DuoRC's own files: a plot with its questions."""
    if "plot" not in record or "qa" not in record:
        return None
    shared = {"title": record.get("title"), "plot": record["plot"]}
    inherited = other_fields(record, "qa", id_as="plot_id")
    return [
        NestedRow(inherited, {"no_answer": None, **question, **shared})
        for question in objects(record, "qa")
    ]


_BAD_QUESTION = LeftOut("NewsQA's annotators marked them as bad questions")


def newsqa_rows(record: Record) -> list[Row] | None:
    """NewsQA's JSON has a story whose questions each have the range that most people agreed on.

    Its CSV is flat already, and gives the share of people who called the question bad.
    """
    if "is_question_bad" in record and "story_text" in record:
        try:
            is_bad = float(record["is_question_bad"]) > 0.5
        except (TypeError, ValueError, OverflowError):
            # The share is "?" where it was not collected.
            is_bad = False
        return [_BAD_QUESTION if is_bad else record]
    if "storyId" not in record or "questions" not in record:
        return None
    rows: list[Row] = []
    for question in objects(record, "questions"):
        row = {
            "title": record["storyId"],
            "context": record.get("text"),
            "question": question.get("q"),
        }
        agreed = question["consensus"] if isinstance(question.get("consensus"), Mapping) else {}
        if "s" in agreed:
            row["answers"] = [{"start": agreed["s"], "end": agreed.get("e")}]
        elif agreed.get("noAnswer"):
            row["is_impossible"] = True
        inherited = other_fields(record, "storyId", "text", "questions")
        inherited |= other_fields(question, "q", "consensus", "answers", "validatedAnswers")
        rows.append(_BAD_QUESTION if agreed.get("badQuestion") else NestedRow(inherited, row))
    return rows


def farm_rows(record: Record) -> list[Row] | None:
    """FARM's input: a text with a list of questions, each a string or an object."""
    key = "qas" if "qas" in record else "questions"
    questions = as_list(record.get(key))
    if not questions or not ("text" in record or "context" in record):
        return None
    if key == "qas" and "context" in record and not isinstance(questions[0], str):
        # That is a paragraph as SQuAD and MRQA have them.
        return None
    shared = {"context": record.get("context", record.get("text")), "title": record.get("title")}
    inherited = other_fields(record, key, "text", id_as="document_id")
    return [
        NestedRow(
            inherited, {**(each if isinstance(each, Mapping) else {"question": each}), **shared}
        )
        for each in questions
    ]


# These fields repeat the text, and are no columns of the user's.
_MRQA_TOKENS = ("context_tokens", "question_tokens")


def mrqa_rows(record: Record) -> list[Row] | None:
    """MRQA: a passage with its questions, or on the hub a record for each question."""
    if set(record) == {"header"}:
        return []
    if "context" not in record:
        return None
    if "qas" not in record:
        return [_mrqa_row(record, record["context"])] if "detected_answers" in record else None
    inherited = other_fields(record, "qas", *_MRQA_TOKENS, id_as="paragraph_id")
    rows: list[Row] = []
    for question in objects(record, "qas"):
        try:
            rows.append(NestedRow(inherited, _mrqa_row(question, record["context"])))
        except RecordError as error:
            rows.append(RecordError(f"in question {question.get('qid')!r}, {error}"))
    return rows


def _mrqa_row(question: Record, context: Any) -> Record:
    if "detected_answers" not in question:
        return {**question, "context": context}
    answers = []
    for detected in _mrqa_detected_answers(question):
        text = str(detected.get("text"))
        for span in as_list(detected.get("char_spans")) or []:
            match [as_offset(edge) for edge in as_list(span) or ()]:
                case [int(first), int(last)]:
                    # The span includes its end, and the text may differ in case and spacing.
                    found = str(context)[first : last + 1]
                    same = _letters(found) == _letters(text)
                    answers.append({"text": found if same else text, "answer_start": first})
                case _:
                    raise RecordError(f"the span {span!r} is not two whole numbers")
    accepted = question.get("answers")
    return {
        **other_fields(question, "detected_answers", *_MRQA_TOKENS),
        "context": context,
        "answers": answers or accepted,
        "accepted_answers": accepted,
    }


def _mrqa_detected_answers(question: Record) -> list[Record]:
    """The hub keeps a list for each field, where MRQA's own files keep a list of objects."""
    found = written_collection(question["detected_answers"])
    if not isinstance(found, Mapping):
        return objects({"detected_answers": found}, "detected_answers")
    try:
        return [
            {
                "text": text,
                "char_spans": list(
                    zip(as_list(spans["start"]) or (), as_list(spans["end"]) or (), strict=True)
                ),
            }
            for text, spans in zip(found["text"], found["char_spans"], strict=True)
        ]
    except (KeyError, TypeError, ValueError):
        raise RecordError("'detected_answers' lacks a start and an end for each text") from None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def tydi_rows(record: Record) -> list[Row] | None:
    """TyDi QA: a whole article, in which each annotator marked a range of bytes, or nothing."""
    if "document_plaintext" not in record or "annotations" not in record:
        return None
    article = as_text(record["document_plaintext"], "passage")
    renamed = {"example_id": "id", "document_title": "title", "document_plaintext": "context"}
    unused = ("annotations", "passage_answer_candidates", "document_html")
    row = {renamed.get(name, name): value for name, value in other_fields(record, *unused).items()}
    votes = _tydi_votes(written_collection(record["annotations"]))
    if not votes:
        return [row]
    answers = [_from_bytes(article, a, b) for a, b, _ in votes if a is not None and b is not None]
    yes_or_no = sum(word in ("YES", "NO") for _, _, word in votes)
    # TyDi QA's scorer wants two of three annotators to find an answer. Its training set has one.
    if len(answers) + yes_or_no < min(2, len(votes)):
        return [row | {"is_impossible": True}]
    if yes_or_no > len(answers):
        return [LeftOut("their answer is yes or no, which is no span of the passage")]
    return [row | {"answers": answers}]


def _tydi_votes(annotations: Any) -> list[tuple[int | None, int | None, str]]:
    """Each annotator's first byte, end byte, and "YES", "NO" or "NONE"."""
    try:
        if isinstance(annotations, Mapping):
            # The hub keeps a list for each field.
            names = ("minimal_answers_start_byte", "minimal_answers_end_byte", "yes_no_answer")
            votes = list(zip(*(annotations[name] for name in names), strict=True))
        else:
            votes = [
                (
                    each["minimal_answer"]["plaintext_start_byte"],
                    each["minimal_answer"]["plaintext_end_byte"],
                    each.get("yes_no_answer"),
                )
                for each in annotations
            ]
    except (KeyError, TypeError, ValueError, IndexError):
        raise RecordError("'annotations' lacks a minimal answer's start and end") from None
    return [(as_offset(start), as_offset(end), str(word).upper()) for start, end, word in votes]


def _from_bytes(article: str, start: int, end: int) -> Record:
    data = article.encode()
    if not start < end <= len(data):
        raise RecordError(f"the bytes {start} to {end} are not within the passage's {len(data)}")
    try:
        return {"text": data[start:end].decode(), "answer_start": len(data[:start].decode())}
    except UnicodeDecodeError:
        raise RecordError(f"the bytes {start} to {end} cut a character in two") from None


_LABEL_STUDIO_KEYS = ("annotations", "completions")


def label_studio_rows(record: Record) -> list[Row] | None:
    """Label Studio's JSON export: a task's data, and what each person marked or typed."""
    key = next((name for name in _LABEL_STUDIO_KEYS if name in record), None)
    if key is None or not isinstance(record.get("data"), Mapping):
        return None
    row = {"id": record.get("id"), **record["data"]}
    inherited = meta if isinstance(meta := record.get("meta"), Mapping) else {}
    finished = [each for each in objects(record, key) if not each.get("was_cancelled")]
    if not finished:
        return [NestedRow(inherited, row)]
    results = (result.get("value") for each in finished for result in objects(each, "result"))
    values = [value for value in results if isinstance(value, Mapping)]
    marked = [value for value in values if "start" in value]
    typed = [{"text": text} for value in values for text in as_list(value.get("text")) or ()]
    # Beside a mark, typed text is a note. A task with neither is blank, and not an empty list.
    return [NestedRow(inherited, row | {"answers": marked or typed or None})]


_DOCCANO_KEYS = ("label", "labels", "entities")


def doccano_rows(record: Record) -> list[Row] | None:
    """doccano's export: a text and its question, with the marked ranges."""
    keys = [key for key in _DOCCANO_KEYS if key in record]
    if not keys or "text" not in record or has_answer_column(record):
        return None
    lists = {key: as_list(written_collection(record[key])) for key in keys}
    # A list of plain words or numbers holds classes, not ranges.
    ranges = {
        key: items
        for key, items in lists.items()
        if items is not None and all(isinstance(each, dict) or as_list(each) for each in items)
    }
    if not ranges:
        return None
    text = as_text(record["text"], "passage")
    marked = [_in_characters(each, text) for each in next(filter(None, ranges.values()), [])]
    # doccano also exports the texts that nobody has looked at, so an empty list is only a blank.
    return [{**other_fields(record, *ranges), "answers": marked or None}]


def _in_characters(mark: Any, text: str) -> Any:
    """doccano counts UTF-16 units, as browsers do, so an emoji counts twice."""

    def recounted(edge: Any) -> Any:
        offset = as_offset(edge)
        return edge if offset is None else from_utf16_units(offset, text)

    if isinstance(mark, dict):
        edges = ("start_offset", "end_offset")
        return mark | {name: recounted(mark[name]) for name in edges if name in mark}
    parts = as_list(mark) or []
    return [*map(recounted, parts[:2]), *parts[2:]]


def _rewritten(record: Record, taken: Iterable[str], **fields: Any) -> list[Row]:
    """The record's one row, with `fields` in place of those taken. A sheet's row stays one."""
    row = other_fields(record, *taken) | fields
    return [SheetRow(row) if isinstance(record, SheetRow) else row]


def _list_under(record: Record, key: str) -> list[Any]:
    cell = record.get(key)
    items = [] if is_missing(cell) else by_item(written_collection(cell))
    if items is None:
        raise RecordError(f"{key!r} is not a list")
    return items


def hotpot_rows(record: Record) -> list[Row] | None:
    """HotpotQA and 2Wiki: titles with their sentences, and the facts that support the answer."""
    items = by_item(written_collection(record.get("context"))) or []
    articles = [article for item in items if (article := _title_and_sentences(item))]
    if not items or len(articles) < len(items):
        return None
    supporting = set()
    for fact in _list_under(record, "supporting_facts"):
        match fact if isinstance(fact, Mapping) else as_list(fact):
            case {"title": str(title)} | [str(title), _]:
                supporting.add(title)
            case _:
                raise RecordError("a supporting fact is not a title with a sentence's number")
    # HotpotQA's sentences keep the space before them, and 2Wiki's do not.
    has_spaces = any(each[:1].isspace() for _, sentences in articles for each in sentences[1:])
    passages = [
        {
            "title": title,
            "text": ("" if has_spaces else " ").join(sentences),
            "isgold": title in supporting if supporting else None,
        }
        for title, sentences in articles
    ]
    return _rewritten(record, ["supporting_facts"], context=passages)


def _title_and_sentences(item: Any) -> tuple[str, list[str]] | None:
    match item if isinstance(item, Mapping) else as_list(item):
        case (
            [str(title), body]
            | {"title": str(title), "sentences": body}
            | {"title": str(title), "content": body}
        ):
            sentences = as_list(body)
            if sentences is not None and all(isinstance(each, str) for each in sentences):
                return title, sentences
    return None


def musique_rows(record: Record) -> list[Row] | None:
    """MuSiQue: an answer with its aliases, which it also gives where the passages do not."""
    if "paragraphs" not in record or "answer_aliases" not in record:
        return None
    taken = ("answer", "answer_aliases", "answerable")
    answerable = record.get("answerable")
    if not is_missing(answerable) and not as_truth(answerable, "answerable"):
        return _rewritten(record, taken, is_impossible=True)
    answers = [record.get("answer"), *_list_under(record, "answer_aliases")]
    return _rewritten(record, taken, answers=answers)


def ircot_rows(record: Record) -> list[Row] | None:
    """The form that IRCoT gave to several data sets, in which an answer is an object."""
    if "answers_objects" not in record or "contexts" not in record or has_answer_column(record):
        return None
    given = objects({"answers_objects": _list_under(record, "answers_objects")}, "answers_objects")
    answers = [
        text for each in given for text in _list_under(each, "spans") or [each.get("number")]
    ]
    return _rewritten(record, ["answers_objects"], answers=answers or None)


# This says of each list in DPR's training files whether its passages are gold.
_DPR_LISTS = {"positive_ctxs": True, "negative_ctxs": False, "hard_negative_ctxs": False}


def dpr_training_rows(record: Record) -> list[Row] | None:
    """DPR's training files: the passages that hold the answer, and two lists that do not."""
    if "positive_ctxs" not in record or "ctxs" in record:
        return None
    passages = [
        {**(each if isinstance(each, Mapping) else {"text": each}), "isgold": gold}
        for key, gold in _DPR_LISTS.items()
        for each in _list_under(record, key)
    ]
    return _rewritten(record, _DPR_LISTS, ctxs=passages)


# The first layout that fits a record wins.
LAYOUTS = (
    Layout("squad", squad_rows),
    Layout("duorc", duorc_rows),
    Layout(
        "newsqa",
        newsqa_rows,
        {"context_column": ("text",), "question_column": ("q",), "answer_column": ("consensus",)},
    ),
    Layout("farm", farm_rows, {"context_column": ("text",), "question_column": ("questions",)}),
    Layout("mrqa", mrqa_rows, {"answer_column": ("detected_answers",)}),
    Layout(
        "tydi",
        tydi_rows,
        {
            "id_column": ("example_id",),
            "context_column": ("document_plaintext",),
            "answer_column": ("annotations",),
        },
    ),
    Layout("label_studio", label_studio_rows, {"answer_column": _LABEL_STUDIO_KEYS}),
    Layout("doccano", doccano_rows, {"answer_column": _DOCCANO_KEYS}),
    Layout("hotpotqa", hotpot_rows),
    Layout("musique", musique_rows, {"answer_column": ("answer",)}),
    Layout("ircot", ircot_rows, {"answer_column": ("answers_objects",)}),
    Layout("dpr", dpr_training_rows),
    Layout("flat", lambda record: [record]),
)
