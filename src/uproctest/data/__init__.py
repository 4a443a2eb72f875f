"""Input validation: convert the user's containers to sorted arrays, labels and grid options."""
