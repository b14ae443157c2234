"""Facts that an agent keeps about a user between conversations."""
