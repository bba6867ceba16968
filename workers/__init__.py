"""Background work: compactions, replies, indexing and periodic maintenance."""
