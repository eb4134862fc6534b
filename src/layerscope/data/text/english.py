"""What we know of English: stop words, number words and question types."""

import re

STOP_WORDS = frozenset(
    # Determiners and quantifiers
    "a an the this that these those all any both each few more most no other own same some such "
    # Pronouns
    "i me my myself we us our ours ourselves you your yours yourself yourselves he him his himself "
    "she her hers herself it its itself they them their theirs themselves "
    # Question words
    "what which who whom whose when where why how "
    # Auxiliaries
    "am is are was were be been being have has had having do does did doing can will should "
    # Prepositions
    "about above after against at before below between by down during for from in into of off on "
    "out over through to under until up with "
    # Conjunctions and light adverbs
    "and as because but if nor or so than while again further here just not now once only then "
    "there too very "
    # What is left of a contraction once the apostrophe is a word
    "s t d ll m re ve aren couldn didn doesn don hadn hasn haven isn shouldn wasn weren "
    "wouldn".split()
)

_NUMBER_WORDS = frozenset(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety "
    "dozen hundred thousand million billion trillion "
    "tens dozens hundreds thousands millions billions trillions".split()
)
_DIGITS = re.compile(r"\d+(?:[.,٫٬]\d+)*")

QUESTION_TYPES = ("what", "who", "when", "where", "which", "why", "how", "how many/much", "other")
_WH_WORD = re.compile(r"\b(how\s+(?:many|much)|what|whom?|whose|when|where|which|why|how)\b")
_QUANTIFIER = re.compile(r"\bhow\s+(?:many|much)\b")


def is_digits(word: str) -> bool:
    return bool(_DIGITS.fullmatch(word))


def is_number(word: str) -> bool:
    return word.lower() in _NUMBER_WORDS or is_digits(word)


def is_quantifier(question: str) -> bool:
    return bool(_QUANTIFIER.search(question.lower()))


def question_type(question: str) -> str:
    first = _WH_WORD.search(question.lower())
    if not first:
        return "other"
    if _QUANTIFIER.match(first[1]):
        return "how many/much"
    return "who" if first[1].startswith("who") else first[1]
