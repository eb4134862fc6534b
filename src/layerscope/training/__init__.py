"""Changing a model: fine-tuning it, cutting it and refitting its span head."""
