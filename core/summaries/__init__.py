"""Sizing, writing and checking summaries."""
