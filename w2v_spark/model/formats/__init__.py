"""A model's own folder, and other tools' formats."""
