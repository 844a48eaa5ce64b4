"""From a DataFrame of text to tokens, phrases and counts."""
