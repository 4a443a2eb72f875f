"""The grid of a test: window locations, window weights, and binning of large samples."""
