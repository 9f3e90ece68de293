"""Runs a command, prints what it found, and turns that into an exit status."""

import argparse
import io
import json
import os
import re
import sys
import traceback
from collections.abc import Callable, Sequence

from surgery.cli.arguments import command_parser
from surgery.errors import SurgeryError

_WELL, _FAILED, _BAD_INPUT, _OWN_FAULT, _INTERRUPTED = 0, 1, 2, 3, 130
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def main(words: Sequence[str] | None = None) -> int:
    parser = command_parser()
    given, others = parser.parse_known_args(words)
    if others and given.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    return exit_status(lambda: _run(given, others), given)


def exit_status(command: Callable[[], int], given: argparse.Namespace) -> int:
    """Run a command, and turn whatever it raises into a message and a status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_MININTERVAL", "2")  # A log keeps every step of a bar.
    try:
        return command()
    except (SurgeryError, OSError) as error:
        print(_printable(f"surgery: {error}{_options_for(str(error), given)}"), file=sys.stderr)
        return _BAD_INPUT
    except MemoryError:
        print("surgery: The model or its samples do not fit in the memory.", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception:  # Python's own status would be 1, which here means fallback or drift.
        traceback.print_exc()
        return _OWN_FAULT


def _run(given: argparse.Namespace, others: list[str]) -> int:
    if given.command == "lab":
        from surgery.cli.lab import open_lab

        open_lab(given, others)
    from surgery.cli.commands import run

    outcome = run(given)
    try:
        text = json.dumps(outcome.data, indent=2) if given.json else _printable(outcome.text())
        print(text, flush=True)
    except BrokenPipeError:  # As after `| head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return _WELL if outcome.passed else _FAILED


def _printable(text: str) -> str:
    """A name in a model must not drive the terminal."""
    return _CONTROL.sub("\ufffd", text)


def _options_for(message: str, given: argparse.Namespace) -> str:
    """Messages name the API's keywords."""
    keywords = dict.fromkeys(word for word in re.findall(r"(\w+)=", message) if word in given)
    options = " or ".join(f"--{word.replace('_', '-')}" for word in keywords)
    return f"\nOn the command line, that is {options}." if options else ""
