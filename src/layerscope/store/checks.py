"""What `check` measured: one file for each question and check."""

from dataclasses import dataclass

from layerscope.records import Array
from layerscope.settings import Check

# The axes of faithfulness's `probability`, in order, after the layer.
MODES = ("removed", "kept")
FILLERS = ("mean_state", "baseline")
PROTECTIONS = ("answer_open", "answer_protected")
RANKINGS = ("importance", "gradient_x_input", "state_norm", "random")
PERCENTS = (1, 5, 10, 20, 50)

# The first axis of randomisation's `norms`: what is re-initialised. Each stage adds to the last.
STAGES = ("nothing", "head", "top_third", "top_two_thirds", "all_blocks")


@dataclass(frozen=True)
class Checked:
    rank: int
    check: Check
    arrays: dict[str, Array]
