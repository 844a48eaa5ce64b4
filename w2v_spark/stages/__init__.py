"""The stages that run on Spark, a folder for each. Executors import these modules too."""
