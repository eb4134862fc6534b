"""The checks, by the names under which they are asked for and stored."""

from collections.abc import Sequence

from layerscope.checks.baseline import Baseline
from layerscope.checks.check import Check
from layerscope.checks.convergence import Convergence
from layerscope.checks.faithfulness import Faithfulness
from layerscope.checks.randomisation import Randomisation
from layerscope.errors import LayerscopeError

CHECKS: dict[str, type[Check]] = {
    "convergence": Convergence,
    "baseline": Baseline,
    "faithfulness": Faithfulness,
    "randomisation": Randomisation,
}
# The untrained twin runs with the checks, but it judges the papers' claims and not the layers.
TWIN = "twin"


def chosen_checks(only: Sequence[str]) -> list[str]:
    """The names that `--only` gives, or all of them, the twin included, if it gives none."""
    known = [*CHECKS, TWIN]
    for name in only:
        if name not in known:
            raise LayerscopeError(f"--only must be one of {', '.join(known)}, not {name!r}.")
    return list(only or known)
