"""The rows are in the order in which CUPTI 13.0 reports a graph of XLA's."""

import numpy as np

from kernelscope.recording.graph_nodes import captured_launches


def node(text):
    graph, index = map(int, text.split(":"))
    return graph << 32 | index


def calls_of(events, dispatched):
    """`2:0=7` is a launch of call 7, and `3:0<2:0` a clone."""
    rows = [
        [*map(node, event.split("<")), 0] if "<" in event else [node(event[:-2]), 0, int(event[-1])]
        for event in events.split()
    ]
    return captured_launches(np.array(rows), np.array([*map(node, dispatched.split())]))[:, 2].tolist()


def test_the_nodes_of_child_graphs_run_after_the_parents_ids():
    built = "2:0=1 3:0<2:0 4:0=2 4:1=2 5:0<4:0 5:1<4:1"
    first = "6:0<1:0 7:0<3:0 6:1<1:1 8:0<5:0 8:1<5:1 6:2<1:2"
    again = "9:0<1:0 10:0<3:0 9:1<1:1 11:0<5:0 11:1<5:1 9:2<1:2"
    assert calls_of(f"{built} {first} {again}", "6:0 6:3 6:4 6:5 6:6 9:3 9:5 9:6") == [0, 1, 2, 2, 0, 1, 2, 0]


def test_one_graph_is_not_taken_for_the_child_of_another():
    assert calls_of("1:0=1 2:0=2 3:0<1:0 4:0<2:0", "3:0 3:1 4:0") == [1, 0, 2]
