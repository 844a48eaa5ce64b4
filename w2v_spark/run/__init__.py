"""A run's life without Spark: its start, checkpoints, gates and progress."""
