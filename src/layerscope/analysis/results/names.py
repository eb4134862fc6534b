"""The name of a model as reports show it."""

import re
from pathlib import PureWindowsPath

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def shown_name(name: str) -> str:
    """A name on the hub stays whole, and a folder is shown by its last part.

    Reports get passed on, and a folder's path would tell of the user's machine. The disk is not
    consulted, so that a report reads the same wherever it is built.
    """
    # A Windows path takes both kinds of slash as separators.
    return name if _HUB_NAME.fullmatch(name) else PureWindowsPath(name).name or name
