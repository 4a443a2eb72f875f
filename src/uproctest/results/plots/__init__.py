"""Build the `PlotRecord` of each kind of result."""
