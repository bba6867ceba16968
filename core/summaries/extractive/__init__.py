"""The extractive summariser, which selects source text and needs no model."""
