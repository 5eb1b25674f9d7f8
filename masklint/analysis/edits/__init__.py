"""The building blocks of fixes."""
