"""The Spark stages, one a file. Executors import these modules too."""
