"""The logic that the agent framework adapters share. This package imports no framework."""
