"""Cures that edit a function of the user's: a layer's `call`, a loss, a metric or a step."""
