"""The settings of fine-tuning and pruning."""

from dataclasses import dataclass
from typing import Literal

from layerscope.config.options import Options, Several, option
from layerscope.config.sampling import MOST_SEED
from layerscope.errors import LayerscopeError


@dataclass(frozen=True, kw_only=True)
class Training(Options):
    """Training"""

    epochs: float = option(2, "Passes over the windows.", least=1e-3, most=10**4)
    learning_rate: float = option(3e-5, "The learning rate at its peak.", least=0, most=10**6)
    batch_size: int = option(6, "Windows in a step, for each process.", least=1, most=10**6)
    warmup: float = option(0.1, "The share of steps over which the rate rises.", least=0)
    weight_decay: float = option(
        0.01, "The weight decay, which biases and norms are spared.", least=0, most=10**6
    )
    save_steps: int = option(500, "The most steps between resume points.", least=1)
    snapshots: int = option(
        0, "Models to keep along the way, evenly spaced from step 0.", least=0, most=10**4
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warmup >= 1:
            raise LayerscopeError(f"--warmup is a share below 1, not {self.warmup:g}.")


@dataclass(frozen=True, kw_only=True)
class Pruning(Options):
    """Pruning"""

    kind: Literal["head", "skip", "retrain"] = option(
        "head",
        "Head cuts the top blocks and refits the span head, skip leaves out one block at a "
        "time, and retrain cuts and fine-tunes anew.",
    )
    n: int = option(1000, "Questions to score on.", least=1)
    train: str | None = option(None, "Data to fit on. Default: half of DATA's passages.")
    train_n: int | None = option(
        None, "Questions to fit on. Default: 1000 for head, all for retrain.", least=1
    )
    most_cut: int = option(6, "The most blocks that retrain cuts.", least=1)
    seed: Several[int] = option((0,), "A seed for retrain. Repeatable.", least=0, most=MOST_SEED)
    save_to: str | None = option(None, "Save the smallest model within --max-loss here.")
    max_loss: float = option(
        1.0, "The F1 that the saved model may lose, on half of the scored passages.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.save_to and self.kind == "skip":
            raise LayerscopeError("--save-to needs --kind head or --kind retrain.")
