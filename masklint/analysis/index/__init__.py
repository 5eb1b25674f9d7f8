"""What each name in a project means: outlines, imports and the class hierarchy."""
