"""The former names of the executor's parts."""

from layerscope.runs.workers.executor import Workers as Pool
from layerscope.runs.workers.tasks import Outcome

__all__ = ["ATTEMPTS", "Outcome", "Pool"]
ATTEMPTS = 3
