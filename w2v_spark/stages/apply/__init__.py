"""Jobs that apply a trained model to a table."""
