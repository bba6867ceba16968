"""Lexical search and recall over messages."""
