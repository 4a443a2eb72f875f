"""Build the `SummaryRecord` of each kind of result."""
