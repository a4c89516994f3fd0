"""Numbers as profilers, locales and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Iterable

NO_VALUE = ("", "n/a", "N/A", "NA", "nan", "NaN", "-nan", "None", "null", "NULL", "-", "#N/A")

_ONLY_WITH_DECIMAL_COMMA = re.compile(r"-?(\d+,(\d{1,2}|\d{4,})|0,\d+|\d+(\.\d{3})+,\d+|\d+(\.\d{3}){2,})")
_ONLY_WITH_DECIMAL_POINT = re.compile(r"-?(\d+\.(\d{1,2}|\d{4,})|0\.\d+|\d+(,\d{3})+\.\d+|\d+(,\d{3}){2,})")
_SPACERS = str.maketrans("", "", " '_\u00a0\u202f\u2019")


def uses_decimal_comma(texts: Iterable[str], default: bool = False) -> bool:
    """Tell a file's convention from the first number that can be read in only one."""
    for spaced in texts:
        text = spaced.translate(_SPACERS)
        if _ONLY_WITH_DECIMAL_COMMA.fullmatch(text):
            return True
        if _ONLY_WITH_DECIMAL_POINT.fullmatch(text):
            return False
    return default


def plain_number(text: str, decimal_comma: bool) -> str:
    """Drop the marks between thousands, and use a decimal point. `decimal_comma` settles only doubts."""
    text = unicodedata.normalize("NFKC", text).translate(_SPACERS)
    if ("." if decimal_comma else ",") in text:
        decimal_comma = uses_decimal_comma([text], decimal_comma)
    return text.replace(".", "").replace(",", ".") if decimal_comma else text.replace(",", "")


def parse_number(text: str, decimal_comma: bool = False) -> float:
    """Read a number, or give NaN for anything else."""
    try:
        value = float(plain_number(text, decimal_comma))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan
