"""Flexible regressions on the controls, from which the windows take their few regressors."""
