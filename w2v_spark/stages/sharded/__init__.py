"""A model on the executors, in shards if it is large. Training and the bulk jobs both use it."""
