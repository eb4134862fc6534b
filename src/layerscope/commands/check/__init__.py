"""The `check` command: its sample, its workers and the untrained twin."""
