"""The versions of a conversation's messages, which form a tree."""
