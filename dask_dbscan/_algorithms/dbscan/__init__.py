"""Exact DBSCAN."""
