"""Writes recorded values and functions as Python source. Text only ever goes through repr()."""

import ast
import base64
import copy
import functools
import linecache
import math
import re
import zlib
from collections.abc import Callable
from pathlib import PurePath
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from surgery.scripting.recording import (
    SUBJECT,
    Call,
    Captured,
    Elsewhere,
    StandIn,
    Verbatim,
    is_importable,
)

_MOST_ELEMENTS_LISTED = 64
_OPERATORS = {"__or__": "|", "__and__": "&", "__sub__": "-"}
_SCRIPT_VARIABLES = re.compile(r"model|replay|version_\d+")


class UnrecoverableError(Exception):
    """Something in a call cannot be written as source."""


class Renderer:
    """Renders one statement. `preamble` collects the definitions that must come before it.

    `name_of` gives the variable, or the call, by which a script gets another model or samples.
    """

    def __init__(self, name_of: Callable[[StandIn], str | Call] | None = None) -> None:
        self._name_of, self._subject = name_of, SUBJECT.source
        self.imports: set[str] = set()
        self.preamble: list[str] = []
        self._bound: set[str] = set()

    def call(self, call: Call) -> str:
        receiver = self._subject if call.receiver is None else self.value(call.receiver)
        if call.method == "__getitem__":
            return f"{receiver}[{self._subscript(call.args[0])}]"
        arguments = [self.value(argument) for argument in call.args]
        if call.method in _OPERATORS:
            return f"({receiver} {_OPERATORS[call.method]} {arguments[0]})"
        plain = {k: v for k, v in call.kwargs.items() if re.fullmatch(r"[A-Za-z_]\w*", k, re.ASCII)}
        arguments += [f"{name}={self.value(value)}" for name, value in plain.items()]
        if odd := {name: value for name, value in call.kwargs.items() if name not in plain}:
            arguments.append(f"**{self.value(odd)}")
        return f"{receiver}.{call.method}({', '.join(arguments)})"

    def value(self, value: Any) -> str:
        if isinstance(value, Verbatim):
            return self._subject if value == SUBJECT else value.source
        if isinstance(value, StandIn):
            return self._stand_in(value)
        if isinstance(value, Call):
            return self.call(value)
        if isinstance(value, Captured):
            return self._function(value)
        if isinstance(value, np.ndarray | np.generic | np.dtype):
            self.imports.add("import numpy as np")
            return self._numpy(value)
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if type(value) in (str, bytes, int, float, bool, range, type(None)):
            return repr(value)
        if type(value) is dict:
            return (
                "{" + ", ".join(f"{self.value(k)}: {self.value(v)}" for k, v in value.items()) + "}"
            )
        if type(value) in (list, tuple, set, frozenset):
            items = ", ".join(map(self.value, value))
            forms: dict[type, str] = {
                list: f"[{items}]",
                tuple: f"({items}{',' * (len(value) == 1)})",
            }
            return forms.get(type(value), f"{type(value).__name__}([{items}])")
        if isinstance(value, PurePath):
            return repr(str(value))
        if isinstance(value, re.Pattern):
            self.imports.add("import re")
            return f"re.compile({value.pattern!r}, {int(value.flags)})"
        if is_importable(value):
            self.imports.add(f"import {value.__module__}")
            return f"{value.__module__}.{value.__name__}"
        raise UnrecoverableError(f"a {type(value).__name__} cannot be written as source")

    def _stand_in(self, value: StandIn) -> str:
        if self._name_of is None:
            raise UnrecoverableError("only a whole script can refer to other models and samples")
        name = self._name_of(value)
        source = name if isinstance(name, str) else self.call(name)
        if not isinstance(value, Elsewhere):
            return source
        outer, self._subject = self._subject, source
        source, self._subject = self.value(value.call), outer
        return source

    def _subscript(self, key: Any) -> str:
        if not isinstance(key, slice):
            return repr(int(key))
        parts = [
            "" if part is None else repr(int(part)) for part in (key.start, key.stop, key.step)
        ]
        return ":".join(parts).removesuffix(":")

    def _numpy(self, value: Any) -> str:
        if isinstance(value, np.dtype):
            return f"np.dtype({value.name!r})"
        array = np.asarray(value)
        text = array.dtype.kind in "OUS"
        dtype = repr(array.dtype.str if text else array.dtype.name)
        if text or 0 < array.size <= _MOST_ELEMENTS_LISTED:
            scalar = "[()]" if isinstance(value, np.generic) else ""
            return f"np.array({self.value(array.tolist())}, {dtype}){scalar}"
        self.imports.update(["import base64", "import zlib"])
        packed = base64.b64encode(zlib.compress(array.tobytes(), 1))
        data = f"zlib.decompress(base64.b64decode({packed!r}))"
        return f"np.frombuffer({data}, {dtype}).reshape({array.shape})"

    def _function(self, function: Captured) -> str:
        """Return a lambda in place. A named function is defined first, and goes by its name."""
        definition = copy.deepcopy(_definition(function.code))
        signature = definition.args
        signature.defaults = [self._expression(default) for default in function.defaults]
        signature.kw_defaults = [
            self._expression(function.keyword_defaults[entry.arg])
            if entry.arg in function.keyword_defaults
            else None
            for entry in signature.kwonlyargs
        ]
        is_lambda = isinstance(definition, ast.Lambda)
        if not is_lambda and f"def {id(function)}" in self._bound:
            return function.code.co_name
        self._bound.add(f"def {id(function)}")
        for name, value in function.variables.items():
            self._bind(name, value)
        if isinstance(definition, ast.Lambda):
            return ast.unparse(definition)
        definition.decorator_list, definition.returns = [], None
        for argument in ast.walk(signature):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        self.preamble.append(ast.unparse(definition))
        return definition.name

    def _expression(self, value: Any) -> ast.expr:
        return ast.parse(self.value(value), mode="eval").body

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            return
        self._bound.add(name)
        if isinstance(value, ModuleType):
            alias = "" if value.__name__ == name else f" as {name}"
            self.imports.add(f"import {value.__name__}{alias}")
        elif (source := self.value(value)) != name:
            if _SCRIPT_VARIABLES.fullmatch(name):
                raise UnrecoverableError(f"it reads {name!r}, a name that the script needs itself")
            self.preamble.append(f"{name} = {source}")


def _definition(code: CodeType) -> ast.Lambda | ast.FunctionDef:
    """Find the innermost definition whose text holds all of a function's instructions."""
    spans = [
        ((line, column), (last, end))
        for line, last, column, end in code.co_positions()
        if line and last and column is not None and end and (line, column) != (last, end)
    ]
    names = code.co_varnames[: code.co_argcount]
    candidates = [
        node
        for node in _definitions("".join(linecache.getlines(code.co_filename)))
        if getattr(node, "name", "<lambda>") == code.co_name
        and code.co_firstlineno
        in range(node.lineno - len(getattr(node, "decorator_list", ())), node.lineno + 1)
        and tuple(entry.arg for entry in (*node.args.posonlyargs, *node.args.args)) == names
        and all(
            (node.lineno, node.col_offset) <= start
            and end <= (node.end_lineno or 0, node.end_col_offset or 0)
            for start, end in spans
        )
    ]
    if not candidates:
        raise UnrecoverableError(f"the source of the function {code.co_name} cannot be recovered")
    return max(candidates, key=lambda node: node.col_offset)


@functools.lru_cache(maxsize=16)
def _definitions(source: str) -> list[ast.Lambda | ast.FunctionDef]:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.Lambda | ast.FunctionDef)]
