"""The `prune` command."""
