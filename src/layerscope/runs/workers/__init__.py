"""Running batches in this process, in other local processes or on Ray.

`executor.py` is the entry point. Nothing in this package knows what a batch computes.
"""
