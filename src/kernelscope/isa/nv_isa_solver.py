"""An encoding in the schema of nv_isa_solver's isa.json, for the programs that read it."""

import re
from collections.abc import Iterator
from typing import Any

from kernelscope.isa import syntax
from kernelscope.isa.bitmap import Span, spans
from kernelscope.isa.layout import Layout
from kernelscope.isa.syntax import Operand

Json = dict[str, Any]
_SIGNS = {"!": "cNOT", "-": "cNEG", "|": "cABS", "~": "cINV"}
_FILES = {"R": "GPR", "P": "PRED", "UR": "UGPR", "UP": "UPRED"}
_CONTROL = ("stall", "y", "w-bar", "r-bar", "b-mask", "reuse")
# How that schema types the operands that are names. The rest are SNOWFLAKE.
_NAMES = (
    ("SR", r"SR_?(.+)"),
    ("TEX", r"TEX_(.+)"),
    ("P", r"P(R)"),
    ("UP", r"UP(R)"),
    ("D", r"(\d)D"),
    ("ARRAY_D", r"ARRAY_(.+)"),
    ("gsb", r"gsb(\d+)"),
    ("SwzAdd", r"([NPZ]{8})"),
)


def _names(mark: str) -> list[str]:
    return [_SIGNS.get(token) or token.removeprefix(".") for token in syntax.tokens(mark)]


class SchemaEntry:
    """One encoding, described by its example."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._marks = layout.marks(layout.word) or ()
        # The schema counts operands flat. These give that number for each field and mark.
        self._of_field: dict[int, int] = {}
        self._of_mark: dict[int, int] = {}
        self._leaves = 0
        parsed = [self._operand(operand) for operand in syntax.operands_of(layout.encoding.shape)]
        self._operands = [operand for _, operand in parsed]
        self.key = "_".join(
            [f"{layout.word & 0xFFF}.{layout.encoding.mnemonic}", *(key for key, _ in parsed)]
        )

    def _operand(self, operand: Operand) -> tuple[str, Json]:
        self._of_mark.update(dict.fromkeys(operand.marks, self._leaves))
        prefix, *inner = (self._marks[at] for at in operand.marks)
        if operand.shape == "N":
            self._leaves += 1
            known = ((kind, found[1]) for kind, name in _NAMES if (found := re.fullmatch(name, prefix)))
            kind, ident = next(known, ("SNOWFLAKE", prefix))
            return kind, {"type": "RegOperand", "reg_type": kind, "ident": ident, "modifiers": []}
        modifiers = _names(prefix) + _names(inner[-1])
        if "[" not in operand.shape:
            return self._leaf(operand.numbers[0], modifiers)
        space = operand.shape.partition("[")[0]
        brackets = list(self._brackets(operand))
        keys = ["".join(key for key, _ in terms) for terms in brackets]
        parts = [
            {"type": "AddressOperand", "sub_operands": [term for _, term in terms], "modifiers": []}
            for terms in brackets
        ]
        key = space + "".join(f"[{key}]" for key in keys)
        if space in ("c", "cx"):
            whole = {"type": "ConstantMemOperand", "cx": space == "cx"}
        elif space.endswith("desc"):
            whole = {"type": "DescOperand", "g": space == "gdesc"}
        elif space == "a":
            return key, {"type": "AttributeOperand", "sub_operands": parts, "modifiers": modifiers}
        else:
            return "".join(keys), {**parts[-1], "modifiers": modifiers}
        return key, {**whole, "sub_operands": [brackets[0][0][1], *parts[1:]], "modifiers": modifiers}

    def _brackets(self, operand: Operand) -> Iterator[list[tuple[str, Json]]]:
        numbers, marks = iter(operand.numbers), iter(operand.marks[1:])
        for bracket in re.findall(r"\[([^][]*)\]", operand.shape):
            terms = []
            for kind, number in zip(bracket.split("+"), numbers, strict=False):
                if kind != "I":
                    self._of_mark[mark := next(marks)] = self._leaves
                    terms.append(self._leaf(number, _names(self._marks[mark])))
                elif self._layout.slots[number].text(self._layout.word):
                    terms.append(self._leaf(number, []))
            yield terms

    def _leaf(self, number: int, modifiers: list[str]) -> tuple[str, Json]:
        self._of_field[number], self._leaves = self._leaves, self._leaves + 1
        slot, word = self._layout.slots[number], self._layout.word
        kind, value = slot.field.kind, slot.read(word)
        if kind == "F":
            return "FI", {"type": "FloatIMMOperand", "constant": slot.text(word)}
        if kind not in syntax.REGISTERS:
            return "I", {"type": "IntIMMOperand", "constant": value}
        if value == syntax.ZERO:
            value = slot.field.zero or {"R": 255, "UR": 63}.get(kind, 7)
        return kind, {"type": "RegOperand", "reg_type": kind, "ident": str(value), "modifiers": modifiers}

    def entry(self) -> Json:
        """Describe the encoding."""
        layout, encoding = self._layout, self._layout.encoding
        tables: Json = {"modifiers": [], "operand_modifiers": {}}
        ranges = [self._range(span, tables) for span in spans(encoding)]
        chosen = {name for rows in tables["modifiers"] for _, text in rows for name in text.split(".")}
        chosen |= {piece["name"] for piece in ranges if piece["type"] == "flag"}
        constant = [name for name in _names(self._marks[0]) if name not in chosen]
        interactions: Json = {"GPR": []}
        for role in encoding.roles or ():
            if role.field in self._of_field:
                file = interactions.setdefault(_FILES[encoding.fields[role.field].kind], [])
                file.append([self._of_field[role.field], role.access, role.count])
        return {
            "disasm": f"{layout.text(layout.word)} ;",
            "parsed": {
                "base_name": encoding.mnemonic,
                "modifiers": _names((layout.shown_marks(layout.word) or ("",))[0]),
                "predicate": None,
                "operands": self._operands,
            },
            "ranges": {"ranges": ranges, "inst": encoding.word},
            **tables,
            "operand_interactions": None if encoding.roles is None else interactions,
            "opcode_modis": constant,
            "canonical_name": ".".join([encoding.mnemonic, *constant]),
        }

    def _range(self, span: Span, tables: Json) -> Json:
        what: Json = {}
        if span.purpose == "guard":
            what = {"type": "predicate"}
        elif span.purpose == "control":
            what = {"type": _CONTROL[span.number]}
        elif span.purpose == "field" and span.number in self._of_field:
            what = {"type": "operand", "operand_index": self._of_field[span.number]}
        elif span.purpose == "table":
            what = self._table(span, tables)
        what = what or {
            "type": "constant",
            "constant": self._layout.word >> span.start & (1 << span.length) - 1,
        }
        blank = dict.fromkeys(("operand_index", "group_id", "name", "constant"))
        return {"type": "", "start": span.start, "length": span.length, **blank, **what}

    def _table(self, span: Span, tables: Json) -> Json:
        """List a run of a table's bits. The schema has no dependencies, so the rest keep the example's values."""
        mask, rows = self._layout.tables[span.number]
        at = min(self._layout.encoding.tables[span.number].marks)
        rest = self._layout.word & mask & ~((1 << span.length) - 1 << span.start)
        values = {
            v: rows[key][at] for v in range(1 << span.length) if (key := rest | v << span.start) in rows
        }
        operand = self._of_mark.get(at)
        if operand is not None and operand not in self._of_field.values():
            return {"type": "operand", "operand_index": operand}
        names = {value: _names(text) for value, text in values.items()}
        always = set.intersection(*map(set, names.values()))
        names = {value: [name for name in some if name not in always] for value, some in names.items()}
        if span.length == 1 and names.get(0) == [] and len(names.get(1, ())) == 1:
            kind = "flag" if operand is None else "operand_flag"
            return {"type": kind, "operand_index": operand, "name": names[1][0]}
        listed = [[value, "".join(f"{name}." for name in some)] for value, some in names.items()]
        if not any(names.values()) or str(operand) in tables["operand_modifiers"]:
            return {}
        if operand is None:
            tables["modifiers"].append(listed)
            return {"type": "modifier", "group_id": len(tables["modifiers"])}
        tables["operand_modifiers"][str(operand)] = listed
        return {"type": "operand_modifier", "operand_index": operand}
