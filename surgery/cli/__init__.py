"""The command line: a thin layer over the API, for CI gates."""
