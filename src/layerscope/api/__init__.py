"""The public functions and objects. Each command has a module."""
