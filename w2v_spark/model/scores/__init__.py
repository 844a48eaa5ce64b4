"""Scores of a model: on evaluation files, and beside another model."""
