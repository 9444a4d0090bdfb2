"""Metrics, geometry and the neighbor indexes."""
