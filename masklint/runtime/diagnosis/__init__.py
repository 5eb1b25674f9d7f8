"""From a symptom to its cause, in words."""
