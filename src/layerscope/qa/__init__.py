"""Extractive question answering without a model: windows, decoding, labels and scores."""
