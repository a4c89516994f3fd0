"""Derives SASS encodings by black-box probing of nvdisasm.

A word is one 128-bit instruction, and its body is the bits of its operands and modifiers. A Line is its parsed
text: a shape such as `FADD R,R,F`, the operands' numbers, and marks, which are all other text (see syntax.py).
session.py runs the stages: discovery.py finds the opcodes, and for each one opcode.py searches for its
encodings, which encoding.py solves. scheduling.py, round_trip.py and roles.py complete and test them.
"""
