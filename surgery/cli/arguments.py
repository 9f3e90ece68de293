"""What each command takes. Nothing slow is imported here, so that --help answers at once."""

import argparse
import re
from pathlib import Path

_EXIT_STATUS = (
    "Exit status: 0 if all is well, 1 for fallback, drift or an inconclusive check, "
    "2 for bad input."
)
_MOST_DIGITS = 18


def command_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "surgery", description="Fit ONNX models to edge accelerators.", epilog=_EXIT_STATUS
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, epilog=_EXIT_STATUS)

    check = command("check", "Say what falls back to the CPU on a target, and why.")
    _add_model_and_target(check)
    check.add_argument("--artifacts", type=Path, metavar="FOLDER", help="those of a TIDL compile")
    _add_reports(check)

    fit = command("fit", "Rewrite a model until a target takes it, and check the result.")
    _add_model_and_target(fit)
    fit.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help="where to save"
    )
    fit.add_argument("--keep", action="append", metavar="NAME", help="a node or tensor to leave")
    _add_budget(fit, "allow approximate rules")
    fit.add_argument("--heal", action="store_true", help="refit the weights to meet that budget")
    add_samples(fit)
    _add_reports(fit)

    compare = command("compare", "Measure how far one model's numbers are from another's.")
    compare.add_argument("before", type=Path, metavar="A", help="the baseline")
    compare.add_argument("after", type=Path, metavar="B", help="the model to judge")
    _add_budget(compare, "pass")
    compare.add_argument("--layers", action="store_true", help="also compare every inner tensor")
    compare.add_argument("--provider", metavar="T", help="run B on a real compiler, as qnn-htp")
    add_samples(compare)
    _add_reports(compare)

    _add_reports(command("targets", "List the built-in targets."), html=False)

    lab = command("lab", "Open a ready notebook in JupyterLab, which gets any other options.")
    lab.add_argument("model", type=Path, nargs="?", metavar="MODEL", help="by default a sample")
    lab.add_argument("-t", "--target", default="tidl-9.2", metavar="T", help="by default tidl-9.2")
    lab.add_argument("--samples", type=Path, metavar="S", help="as for compare")
    lab.allow_abbrev = False  # JupyterLab's own options must not be taken for ours.
    return parser


def _add_model_and_target(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="an ONNX file")
    add("-t", "--target", required=True, metavar="T", help="see `surgery targets`, or a .toml file")
    add("--chip", help="such as am62a")
    add("--bits", type=int, help="8 or 16")
    add("--deny", action="append", metavar="NAME", help="an operator or node to keep on the CPU")
    add(
        "--shapes",
        type=_sizes,
        action="append",
        default=[],
        metavar="NAME=SIZES",
        help="fix an input (image=1,3,224,224) or a named dim (batch=1); repeat for more",
    )
    add(
        "--freeze",
        type=_values,
        action="append",
        default=[],
        metavar="NAME=VALUES",
        help="make an input a constant (rate=16000); repeat for more",
    )
    add("--strict", action="store_true", help="also fail if a node is uncertain")


def _add_budget(parser: argparse.ArgumentParser, effect: str) -> None:
    add = parser.add_argument
    add("--tolerance", type=float, metavar="X", help=f"{effect} up to this relative error")
    add("--min-agreement", type=float, metavar="X", help=f"{effect} down to this top-1 agreement")


def add_samples(
    parser: argparse.ArgumentParser, remark: str = "Without them, synthetic ones are used."
) -> None:
    add = parser.add_argument_group("samples", remark).add_argument
    add(
        "--samples", type=Path, metavar="S", help=".npy, .npz, or a folder of pictures or test data"
    )
    add("--labels", type=Path, metavar="CSV", help="for pictures, if not labels.csv or sub-folders")
    add("--size", type=_whole_numbers, metavar="H,W", help="for pictures, if the model's is free")
    add("--mean", type=_numbers, metavar="R,G,B", help="for pictures; by default ImageNet's")
    add("--std", type=_numbers, metavar="R,G,B", help="likewise")
    add("--max-value", type=float, metavar="X", help="white, in pictures of more than 8 bits")


def _add_reports(parser: argparse.ArgumentParser, html: bool = True) -> None:
    add = parser.add_argument_group("reports").add_argument
    add("--json", action="store_true", help="print JSON in place of tables")
    if html:
        add("--html", type=Path, metavar="FILE", help="also write a page that needs no network")


def _whole_numbers(text: str) -> list[int]:
    parts = re.split(r"\s*[,xX×]\s*|\s+", text.strip().strip("[]()").strip().rstrip(","))
    if not all(part.isdecimal() and len(part) <= _MOST_DIGITS for part in parts):
        raise argparse.ArgumentTypeError(f"expected whole numbers, as 1,3,224,224, not {text!r}")
    return list(map(int, parts))


def _numbers(text: str) -> list[float]:
    try:
        return [
            float(part) for part in text.strip().strip("[]()").replace(",", " ").split() or [""]
        ]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"expected numbers, as 0.5,0.5,0.5, not {text!r}"
        ) from None


def _sizes(text: str) -> tuple[str, list[int]]:
    name, sizes = _named(text, "image=1,3,224,224")
    return name, _whole_numbers(sizes)


def _values(text: str) -> tuple[str, float | list[float]]:
    name, values = _named(text, "rate=16000")
    numbers = [int(x) if x.is_integer() else x for x in _numbers(values)]
    return name, numbers if numbers[1:] else numbers[0]


def _named(text: str, example: str) -> tuple[str, str]:
    name, _, rest = text.rpartition("=" if "=" in text else ":")
    if not name.strip():
        raise argparse.ArgumentTypeError(f"expected a name first, as {example}, not {text!r}")
    return name.strip(), rest
