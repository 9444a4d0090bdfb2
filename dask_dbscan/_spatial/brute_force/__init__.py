"""The blockwise index for wide rows, sparse rows and arbitrary metrics."""
