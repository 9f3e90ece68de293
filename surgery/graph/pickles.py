"""Lets the standard `pickle` carry a model from one process to another.

A history holds lambdas and code, which only cloudpickle can write, so it travels as a pickle within
the pickle. Records, weights and arrays stay in the outer one, which stores each of them once
however many models share it.
"""

import contextlib
import functools
import importlib.metadata
import io
import linecache
import marshal
import pickle
import pkgutil
import sys
from types import CodeType
from typing import Any, NamedTuple, Self, SupportsIndex

import cloudpickle
import numpy as np
import xxhash

from surgery.errors import LoadError, SaveError, SurgeryError
from surgery.forks import own_globals
from surgery.graph.storage import Blob
from surgery.graph.structure import Attribute, Body, Graph, Node, Tensor, move_to_unused_ids
from surgery.graph.weights import Weight

FORMAT = 1
_RECORDS = {Attribute, Blob, Body, Graph, Node, Tensor, Weight}
_PROTOCOL = 5


class Portable:
    """A base for classes that `pickle` must take, whatever functions their objects hold."""

    def _predecessor(self) -> "Portable | None":
        """Return the one before this in a chain, which may be too long to pickle by recursion."""
        return None

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return _unpack, (_Release(_this_release()), *_pack(self))

    def __copy__(self) -> Self:
        """Without this, `copy.copy` would go through a pickle."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


class _Release(NamedTuple):
    """Comes first in a pickle, and is checked as it is read, before any record can be misread."""

    description: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _require_release, (self.description,)


@functools.cache
def _this_release() -> str:
    """Python's version counts too, as a history holds bytecode."""
    release = "from source"
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        release = importlib.metadata.version("onnx-surgery")
    return f"surgery {release} (format {FORMAT}) on Python 3.{sys.version_info.minor}"


def _require_release(description: str) -> None:
    if description != _this_release():
        raise LoadError(
            f"This pickle is from {description}, and this is {_this_release()}. A pickle only "
            "passes a model between processes of one release. Call save() in that release, and "
            "to_script() to keep the edits."
        )


def _pack(value: Portable) -> tuple[list[Any], bytes]:
    """Return what the outer pickle is to hold, and the inner pickle."""
    pickler = _Pickler(stream := io.BytesIO())
    try:
        pickler.dump(value)
    except SurgeryError:
        raise
    except Exception as error:  # Users' objects may raise anything.
        raise SaveError(
            f"Cannot pickle this {type(value).__name__}: {error}. That is in its samples, its "
            "target, or a variable that the function of an edit uses. Drop the first two with "
            "using(samples=None, target=None), or pass on a file from save()."
        ) from error
    return pickler.shared, stream.getvalue()


def _unpack(release: None, shared: list[Any], inner: bytes) -> Any:
    move_to_unused_ids()
    try:
        return _Unpickler(inner, shared).load()
    except (ImportError, AttributeError) as error:
        raise LoadError(
            f"Cannot unpickle the model: {error}. Its samples, target or edits use code that "
            "this process lacks. Make that importable here, or pass on a file from save()."
        ) from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves `shared` to the outer pickle, and refers to those objects by position."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream, _PROTOCOL)
        self.shared: list[Any] = []
        self._positions: dict[int, int] = {}  # By id().
        self._chained: set[int] = set()
        # Constants such as built-in rules go by name, as code tells them by identity.
        self._constants = {
            id(value): address
            for address, value in own_globals()
            if type(value).__module__.startswith("surgery.")
        }

    def persistent_id(self, value: Any) -> int | None:
        is_plain_array = type(value) is np.ndarray and not value.dtype.hasobject
        if type(value) not in _RECORDS and not is_plain_array:
            return None
        if id(value) not in self._positions:
            self._positions[id(value)] = len(self.shared)
            self.shared.append(value)
        return self._positions[id(value)]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Portable):
            return self._reduce_link(value)
        if id(value) in self._constants:
            return pkgutil.resolve_name, (self._constants[id(value)],)
        if isinstance(value, CodeType):
            return _code_with_source, (marshal.dumps(value), linecache.getlines(value.co_filename))
        return super().reducer_override(value)

    def _reduce_link(self, value: Portable) -> tuple[Any, ...]:
        """Write the earlier links first, oldest first, so that each finds its own written."""
        earlier, link = [], value._predecessor()
        while link is not None and id(link) not in self._chained:
            self._chained.add(id(link))
            earlier.append(link)
            link = link._predecessor()
        state = (earlier[::-1], value.__getstate__())
        return object.__new__, (type(value),), state, None, None, _set_state


class _Unpickler(pickle.Unpickler):
    def __init__(self, inner: bytes, shared: list[Any]) -> None:
        super().__init__(io.BytesIO(inner))
        self._shared = shared

    def persistent_load(self, position: int) -> Any:
        return self._shared[position]


def _set_state(value: Portable, state: tuple[list[Portable], dict[str, Any]]) -> None:
    vars(value).update(state[1])


def _code_with_source(marshalled: bytes, lines: list[str]) -> CodeType:
    """Restore code with the text that `to_script()` needs, which may be a cell or have changed."""
    code: CodeType = marshal.loads(marshalled)
    if linecache.getlines(code.co_filename) == lines:
        return code
    text = "".join(lines)
    name = f"<pickled {xxhash.xxh3_64_hexdigest(text.encode(errors='replace'))}>"
    linecache.cache[name] = (len(text), None, lines, name)
    return code.replace(co_filename=name)
