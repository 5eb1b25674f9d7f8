"""Runs Python statements, expressions and calls over facts in place of numbers."""
