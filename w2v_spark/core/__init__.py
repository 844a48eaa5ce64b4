"""Arrays in, arrays out: everything that runs without Spark and without a file."""
