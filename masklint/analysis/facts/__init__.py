"""What is known of a value, how two such are joined, and the trace that rules read."""
