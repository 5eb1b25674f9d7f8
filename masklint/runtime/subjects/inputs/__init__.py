"""Inputs that the user did not give: tokens for text, and a batch where there is no data."""
