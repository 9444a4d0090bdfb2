"""The clustering algorithms, in memory and on tiles, independent of scikit-learn."""
