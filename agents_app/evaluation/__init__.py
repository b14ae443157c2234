"""Datasets, evaluations and their scores."""
