"""The two ways in which a run goes wrong."""


class SetupError(Exception):
    """Something that the run needs is missing, so nothing can be measured."""


class CheckError(Exception):
    """A contender refused its work or computed a wrong result, so it gets no time."""


def printable(text: object) -> str:
    """The text on one line, with its control characters escaped."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def describe(error: Exception) -> str:
    """One line for the report. Foreign errors keep their type's name."""
    ours = isinstance(error, SetupError | CheckError)
    return printable(error if ours else f"{type(error).__name__}: {error}")
