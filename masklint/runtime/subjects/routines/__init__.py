"""Code that is no layer, but is audited as one: a function, or a model's own training step."""
