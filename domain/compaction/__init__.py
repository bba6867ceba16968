"""Compaction: planning an attempt, previewing its summary, and folding its sources."""
