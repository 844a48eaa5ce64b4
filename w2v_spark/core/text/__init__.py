"""From text to tokens: tokenizers and phrases, on Arrow and NumPy arrays."""
