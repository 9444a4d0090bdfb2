"""Stored state of estimators, and migrations of released formats."""
