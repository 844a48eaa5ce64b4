"""Graphs as arrays, and random walks on them."""
