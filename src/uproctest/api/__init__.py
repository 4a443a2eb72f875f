"""The public entry points, their hypotheses, and the pipeline that they share."""
