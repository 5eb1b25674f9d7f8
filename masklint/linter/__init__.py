"""Runs the rules over sources, applies their fixes, and keeps the baseline."""
