"""Sessions, the probe, shared values and errors: all that differs between kinds of Spark."""
