"""The former name of the executor's entry point."""

from layerscope.runs.workers.executor import start_workers

__all__ = ["start_workers"]
