"""A round without Spark: a replica trains on its cell, and the run moves to its next state."""
