"""Runs that differ only in their padding, and the checks that compare them."""
