"""Ways to the same numbers in less time. An audit runs its subject dozens of times."""
