"""Errors that end a command with a message instead of a traceback."""


class UsageError(Exception):
    """Wrong arguments, settings or input files. The command exits with 2."""
