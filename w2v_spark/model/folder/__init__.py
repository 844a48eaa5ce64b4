"""A model on storage: its files, and how it is published and found."""
