"""The names and categories of the items of baskets, or of the nodes of a graph."""
