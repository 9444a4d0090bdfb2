"""Validation, threads, progress and other helpers that every layer uses."""
