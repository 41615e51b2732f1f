"""A number of bytes, spelled as Kubernetes spells quantities."""

import math
import re
from fractions import Fraction
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator

_FACTORS = {
    "": Fraction(1),
    "m": Fraction(1, 1000),
    **{unit: Fraction(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Fraction(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"\+?((?:[0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})(?:[eE][-+]?[0-9]{1,2})?)([A-Za-z]*)")


@lru_cache(maxsize=256)
def bytes_in(quantity: int | str) -> int:
    parts = _QUANTITY.fullmatch(str(quantity))
    if parts is None or parts[2] not in _FACTORS or (size := Fraction(parts[1]) * _FACTORS[parts[2]]) < 1:
        raise ValueError("must be a number of bytes above zero, such as 500k, 100Mi or 1Gi")
    return math.ceil(size)


def _check(quantity: int | str) -> int | str:
    bytes_in(quantity)
    return quantity


Quantity = Annotated[int | str, AfterValidator(_check)]
