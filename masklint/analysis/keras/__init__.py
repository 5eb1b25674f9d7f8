"""Keras itself: its releases, its built-in layers and its models."""
