"""The parameters, and how the replicas' changes are merged into them."""
