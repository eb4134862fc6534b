"""Running tasks in local processes or on Ray. This package does not know what a task does."""
