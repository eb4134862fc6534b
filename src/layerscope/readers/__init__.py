"""Loading a model, and running it from any layer."""
