"""Turns DOT into SVG. It runs as a script in a child process, and imports nothing from surgery."""

import contextlib
import pickle
import sys

import pygraphviz

if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        while True:
            graph = pygraphviz.AGraph(string=pickle.load(sys.stdin.buffer))
            pickle.dump(graph.draw(format="svg", prog="dot"), sys.stdout.buffer)
            sys.stdout.buffer.flush()
