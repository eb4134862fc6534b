"""Runs: their records, their files, their plan and the workers that measure them."""
