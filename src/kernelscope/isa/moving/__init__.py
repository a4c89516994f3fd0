"""Moves every code offset that a cubin holds, after an edit has moved instructions.

moves.py maps old addresses to new ones. The offsets lie in the code itself (code.py), in attributes, constant banks,
symbols, relocations and debugging tables, each with its module here. What cannot be found raises Refused.
"""
