"""A kernel, edits of its text, and what each edited kernel should compute."""

import re
from collections.abc import Callable
from dataclasses import dataclass

BLEND = r"""
extern "C" __global__ void blend(const float* a, const float* b, float* out) {
    float x = a[threadIdx.x], y = b[threadIdx.x];
    #pragma unroll 1
    for (int i = 0; i < blockDim.y + 1; i++) x = __fmul_rn(__fadd_rn(x, 3.0f), y);
    out[threadIdx.x] = x;
}
"""
UNTOUCHED = -1.0
# Long enough for any arithmetic, and after every load.
SAFE = "; stall=12 yield wait=0,1,2,3,4,5"
_ADD = re.compile(r"(/\*\w+\*/) +FADD (R\d+), \2, 3 +;.*")
_MULTIPLY = re.compile(r"(/\*\w+\*/) +FMUL (R\d+), (R\d+), (R\d+) +;.*")


@dataclass(frozen=True)
class Edit:
    """The lines that replace the sum and the product, and what one pass of the loop then makes of x."""

    add: str
    multiply: str
    step: Callable

    def apply(self, text):
        add, multiply = _ADD.search(text), _MULTIPLY.search(text)
        assert add, text
        assert multiply, text
        (y,) = {multiply[3], multiply[4]} - {add[2]}
        names = {"x": add[2], "y": y, "add": add[1], "multiply": multiply[1]}
        for old, new in ((add, self.add), (multiply, self.multiply)):
            lines = [f"{line} {SAFE}" for line in new.format(**names).split("\n")]
            text = text.replace(old[0], "\n".join(lines))
            text = re.sub(r".* NOP .*\n", "", text, count=len(lines) - 1) if lines[1:] else text
        return text

    def predict(self, x, y):
        return self.step(self.step(x, y), y)


ADD, MULTIPLY = "{add} FADD {x}, {x}, 3", "{multiply} FMUL {x}, {y}, {x}"
EDITS = {
    "stalls alone": Edit(ADD, MULTIPLY, lambda x, y: (x + 3) * y),
    "an immediate": Edit("FADD {x}, {x}, 5.5", MULTIPLY, lambda x, y: (x + 5.5) * y),
    "a register": Edit(ADD, "FMUL {x}, {x}, {x}", lambda x, y: (x + 3) * (x + 3)),
    "an opcode": Edit(ADD, "FADD {x}, {y}, {x}", lambda x, y: x + 3 + y),
    "two swapped": Edit(MULTIPLY, ADD, lambda x, y: x * y + 3),
    "a sign and a form": Edit(ADD, "FFMA {x}, -{x}, {y}, 0.25", lambda x, y: 0.25 - (x + 3) * y),
    "one inserted": Edit(ADD + "\nFADD {x}, {x}, {y}", MULTIPLY, lambda x, y: (x + 3 + y) * y),
    "a new register": Edit("FADD R100, {x}, 1", "FMUL {x}, {y}, R100", lambda x, y: (x + 1) * y),
    "a further exit": Edit(ADD + "\nEXIT", MULTIPLY, lambda x, y: x * 0 + UNTOUCHED),
}
