"""Each check runs experiments and yields its results. `order` says which are made, and when."""
