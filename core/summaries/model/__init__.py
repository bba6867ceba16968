"""The abstractive summariser, which calls a model."""
