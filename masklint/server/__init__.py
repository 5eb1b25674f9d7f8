"""The language server. It gives an editor the findings that `masklint check` would report."""
