"""The business logic of conversations, as functions that take a transaction."""
