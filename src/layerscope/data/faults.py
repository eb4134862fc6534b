"""Faulty records, and what the user chose to do about them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from layerscope.config.reading import Reading
from layerscope.errors import LayerscopeError

log = logging.getLogger(__name__)
_SHOWN = 5


@dataclass(frozen=True)
class Fault:
    place: str
    cause: str
    repaired: bool = False


def settle_faults(source: str, faults: Sequence[Fault], reading: Reading) -> None:
    """Stop with the first few faults, or list every one with what became of it."""
    if faults and reading.faults == "stop":
        lines = [f"{source}, {fault.place}: {fault.cause}." for fault in faults[:_SHOWN]]
        if len(faults) > _SHOWN:
            lines.append(f"And {len(faults) - _SHOWN:,} more.")
        lines.append("--faults skip or --faults repair carries on, and lists each one.")
        raise LayerscopeError("\n".join(lines))
    for fault in faults:
        action = "Repaired" if fault.repaired else "Skipped"
        log.warning("%s %s, %s: %s.", action, source, fault.place, fault.cause)
