"""Scores and cost."""
