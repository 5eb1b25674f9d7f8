"""Jupyter notebooks: the JSON that holds their cells, and the language of those cells."""
