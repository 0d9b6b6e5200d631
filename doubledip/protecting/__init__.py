"""`protect`: from a dataset to a released classifier with a proven bound."""
