"""Vectors for what training never saw, by a linear map from features to the trained ones."""
