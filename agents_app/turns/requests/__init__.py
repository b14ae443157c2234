"""Keeps what each model request of a turn held, as references and differences."""
