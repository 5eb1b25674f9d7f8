"""The changes that are tried on a model."""
