"""How a result is held against the reference."""

import torch

from harness.errors import CheckError


def relative_errors(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """The relative L2 error at each first index, so that one wrong layer or head shows."""
    difference = actual.double().reshape(expected.shape) - expected
    return (difference.square().flatten(1).sum(1) / expected.square().flatten(1).sum(1)).sqrt()


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The relative L2 error of the whole."""
    return float(relative_errors(actual, expected.double()[None]))


def worst_within(what: str, errors: list[torch.Tensor], tolerance: float) -> float:
    """The largest error, provided that it is allowed."""
    worst = float(torch.cat(errors).max())
    if not worst <= tolerance:  # True for NaN too.
        raise CheckError(f"the {what} is off by {worst:.1e}, and {tolerance:.0e} is allowed")
    return worst
