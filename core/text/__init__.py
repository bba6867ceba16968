"""Text analysis shared by search and summaries: terms, words, sentences, blocks and changes."""
