"""Batches, datasets, and where their padding is. Nothing here runs a model."""
