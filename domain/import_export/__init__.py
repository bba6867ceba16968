"""Exporting conversations, and importing conversations from files."""
