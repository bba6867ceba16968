"""Adapters for external systems and formats: models, documents, live sources and chat exports."""
