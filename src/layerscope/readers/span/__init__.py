"""Readers that answer by pointing at a span of the passage."""
