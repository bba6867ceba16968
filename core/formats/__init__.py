"""The message formats of model providers."""
