import json
import math
import os

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from kernelscope.core.stored import from_json, to_json

NAMES = st.binary().map(os.fsdecode)


@given(st.dictionaries(NAMES, st.tuples(NAMES, st.integers(0, 1 << 40))))
def test_any_files_name_comes_back(value):
    assert from_json(to_json(value), msgspec.json.Decoder(dict[str, tuple[str, int]])) == value


def test_nan_is_null_beside_such_a_name():
    assert json.loads(to_json(["\udce9", math.nan, {"a": math.inf}])) == ["\udce9", None, {"a": None}]
