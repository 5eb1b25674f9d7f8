"""What is audited and how to run it. Every private name of Keras stands in this package."""
