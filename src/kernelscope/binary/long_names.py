"""Tensile's names run to 600 characters, and two kernels may differ in one of them."""

import re
from collections.abc import Sequence

_LONG = 160
# A bare number belongs to the parameter before it, as in WG32_8_1.
_BETWEEN_PARAMETERS = re.compile(r"_(?!\d+(?:_|$))")


def differences(names: Sequence[str]) -> list[str] | None:
    """Cut each name down to the parameters that not all have. None where whole names serve better."""
    if not all(len(name) > _LONG and name.isidentifier() for name in names):
        return None
    parameters = [_BETWEEN_PARAMETERS.split(name) for name in names]
    common = set(parameters[0]).intersection(*parameters)
    own = [" ".join(word for word in words if word not in common) or "-" for words in parameters]
    return own if len(set(own)) == len(names) > 1 else None
