"""Get hold of what the command line names: a saved model, a function, or a script's training."""
