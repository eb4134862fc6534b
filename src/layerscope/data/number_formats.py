"""The text that a spreadsheet shows for a number, in the common formats."""

import re
from decimal import ROUND_HALF_UP, Decimal, localcontext

# The text around the digits is quoted, escaped, a currency, a sign, or padding and colours.
_DECORATION = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|\[\$(?P<currency>[^\]-]*)[^\]]*\]'
    r"|(?P<sign>[$€£¥%()+ -])|[_*].|\[[A-Za-z]+\]"
)
_DIGITS = re.compile(r"(?P<grouped>#,)?#*(?P<whole>0+)(?:\.(?P<decimals>0+))?(?P<exponent>E\+00)?")


def shown_number(value: float, number_format: str) -> str | None:
    """Returns a text such as "100%", "$5.00" or "007", or None for formats such as fractions."""
    # A format may have up to three sections: for positive numbers, negative ones and zero.
    sections = number_format.split(";")
    index = 1 if value < 0 else 2 if value == 0 else 0
    has_own_section = index < len(sections)
    section = sections[index if has_own_section else 0]

    before, position, percent = _decorations(section, 0)
    if not (digits := _DIGITS.match(section, position)):
        return None
    after, position, percent_after = _decorations(section, digits.end())
    if position < len(section):
        return None

    number = abs(Decimal(str(value))) * (100 if percent or percent_after else 1)
    places = len(digits["decimals"] or "")
    if digits["exponent"]:
        text = f"{float(number):.{places}E}"
    else:
        width = len(digits["whole"]) + (places + 1 if places else 0)
        with localcontext(rounding=ROUND_HALF_UP):
            text = f"{number:0{width}{',' if digits['grouped'] else ''}.{places}f}"
    minus = "-" if value < 0 and not has_own_section else ""
    return f"{minus}{before}{text}{after}".strip()


def _decorations(section: str, position: int) -> tuple[str, int, bool]:
    """The text from `position` on, where it ends, and whether it makes the number a percentage."""
    text, percent = "", False
    while found := _DECORATION.match(section, position):
        text += found[found.lastgroup] if found.lastgroup else ""
        percent = percent or found["sign"] == "%"
        position = found.end()
    return text, position, percent
