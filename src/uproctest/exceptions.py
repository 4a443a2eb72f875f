"""The exception and the warning that several stages of a shape test share."""


class InsufficientDataError(ValueError):
    """A sample has too few observations, or too little variation, for the test.

    With ``by=``, this error alone excludes a group. Any other error ends the test.
    """


class EmptyGridError(InsufficientDataError):
    """No window of the grid contains a tuple of observations."""


class ThinWindowsWarning(UserWarning):
    """The windows have so few observations or clusters that the test has little or no power."""
