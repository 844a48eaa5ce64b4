"""From the user's files or table to a DataFrame."""
