"""The work to measure, one kind to a file. Each has a `run` that adds its rows."""
