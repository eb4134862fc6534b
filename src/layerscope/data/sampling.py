"""The seeded order of the questions. A sample of n is the first n in that order."""

import hashlib
from collections.abc import Iterable

from layerscope.data.records import Example


def stable_hash(*parts: object) -> int:
    text = "\0".join(map(str, parts))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "big")


def shuffled(examples: Iterable[Example], seed: int) -> list[Example]:
    """Order by a hash of the id, so that no library version or file order can change a sample."""
    return sorted(examples, key=lambda example: stable_hash(seed, example.id))


def passage_key(context: str) -> str:
    return f"{stable_hash(context):016x}"
