"""The settings of the checks."""

from dataclasses import dataclass

from layerscope.config.options import Options, Several, option

# Each check's module and class in `checks/`.
CHECKS = {
    "convergence": "convergence:Convergence",
    "baseline": "baseline:Baseline",
    "faithfulness": "faithfulness:Faithfulness",
    "randomisation": "randomisation:Randomisation",
}
# It runs with the checks, but judges the papers' claims and not the layers.
TWIN = "twin"


@dataclass(frozen=True, kw_only=True)
class Checking(Options):
    """Checks"""

    n: int = option(20, "Questions to check. A larger number extends the checks.", least=1)
    only: Several[str] = option(
        (),
        f"Run only this check: {', '.join(CHECKS)}, or the untrained {TWIN}. Repeatable.",
        among=[*CHECKS, TWIN],
    )
