"""Pure functions that `domain/prompts.py` calls to build a prompt from stored messages."""
