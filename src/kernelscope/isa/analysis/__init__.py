"""What a kernel's control fields guarantee, and what they miss.

The GPU has no interlocks. A fixed latency is covered by the stall counts between two instructions (stalls.py), and a
variable one by a scoreboard barrier (scoreboard.py). program.py decodes the words, flow.py gives the paths through
them, check.py runs the checks, and fill.py uses them to choose control fields.
"""
