"""Records calls, and writes them out as Python."""
