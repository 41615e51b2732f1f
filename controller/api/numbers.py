"""The numbers that can be stored. The process that runs CEL loads this too, so it imports little."""

import math

# The API server would round any other whole number.
INT64 = range(-(2**63), 2**63)


def finite(text: str) -> float:
    """For `json.loads`, which would let NaN and 1e999 pass."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"the number {text[:20]} is not finite")
    return number
