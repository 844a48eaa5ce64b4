"""A graph as the input of a run: from a table of edges to walks, and to smoothed vectors."""
