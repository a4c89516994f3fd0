"""Derives SASS encodings by black-box probing of nvdisasm. syntax.py defines shape, number and mark.

session.py runs the stages: discovery.py finds the opcodes, and for each one opcode.py searches for its
encodings, which encoding.py solves. scheduling.py, round_trip.py and roles.py complete and test them.
"""
