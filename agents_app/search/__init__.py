"""The text index: terms, ranking, embeddings, and the words of messages."""
