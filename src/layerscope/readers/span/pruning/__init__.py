"""Span readers with blocks left out: making, scoring and saving them."""
