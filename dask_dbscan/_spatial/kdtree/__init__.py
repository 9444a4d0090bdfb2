"""The k-d tree index for dense rows under a Minkowski norm."""
