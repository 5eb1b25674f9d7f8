"""What the rules ask about: names, classes, Keras' own layers, and the flow of masks."""
