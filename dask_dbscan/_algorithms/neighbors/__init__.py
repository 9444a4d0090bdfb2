"""Exact k nearest neighbors and k-distances."""
