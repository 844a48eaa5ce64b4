"""One replica's training: its rows, its tables and the kernels."""
