"""The link to the browser: parts of HTML go out, and actions come back."""

import threading
from typing import Any

import anywidget
import traitlets

from surgery.errors import SurgeryError
from surgery.views.markup import tag
from surgery.workbench.background import Lane
from surgery.workbench.controls import progress_bar
from surgery.workbench.frame import SCRIPT, STYLES

PARTS = ["against", "causes", "crumbs", "failure", "found", "histogram", "options", "precision"]
PARTS += ["progress", "report", "script", "selection", "status", "summary", "target", "timeline"]
PARTS += ["toolbar"]
_HINT = "Click a node or a cause. Drag to pan, and Ctrl + wheel to zoom."
# One trait for each, so that a tick of a progress bar does not send the rest again.
_Parts: Any = type(
    "_Parts",
    (anywidget.AnyWidget,),
    {f"_part_{name}": traitlets.Unicode().tag(sync=True) for name in PARTS},
)


class Widget(_Parts):  # type: ignore[misc]
    """An action named `x` calls the method `_on_x`. All state lives here, and survives a reload."""

    _esm, _css = SCRIPT, STYLES
    _frame = traitlets.Unicode().tag(sync=True)
    _serial = traitlets.Int().tag(sync=True)  # Of the version on show.

    def __init__(self, frame: str) -> None:
        super().__init__(_frame=frame)
        self._lock, self._lanes = threading.RLock(), list[Lane]()
        self.on_msg(lambda _, content, buffers: self._receive(content))

    def wait(self) -> None:
        """Block until all work in the background has finished."""
        while busy := [lane for lane in self._lanes if lane.is_busy]:
            busy[0].join()

    def close(self) -> None:
        """Stop all work in the background, and remove the widget."""
        for lane in getattr(self, "_lanes", ()):
            lane.cancel()
        super().close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def _lane(self) -> Lane:
        self._lanes.append(Lane(self._lock, self._say_error))
        return self._lanes[-1]

    def _cancel_all(self) -> None:
        for lane in self._lanes:
            lane.cancel()

    def _receive(self, message: dict[str, Any]) -> None:
        """An action on a version that has since been replaced, as by a double click, is dropped."""
        with self._lock, self.hold_sync():
            try:
                if message["serial"] == self._serial or message["do"] in ("undo", "redo"):
                    getattr(self, f"_on_{message['do']}")(**message["with"])
            except Exception as error:  # The kernel's log is the only other place for it.
                self._say_error(error)
        self.send({"done": True})

    def _put(self, **parts: object) -> None:
        for name, html in parts.items():
            setattr(self, f"_part_{name}", str(html))

    def _say_line(self, line: str, note: str = "") -> None:
        self._put(
            status=tag(
                "div.line", tag("code.python", line), tag("span.faint", note or _HINT * (not line))
            )
        )

    def _say_error(self, error: Exception) -> None:
        text = str(error) if isinstance(error, SurgeryError) else f"{type(error).__name__}: {error}"
        self._put(status=tag("div.card.error", text, role="alert"), progress="")

    def _show_progress(self, done: int, total: int, unit: str) -> None:
        self._put(progress=progress_bar(done, total, unit))
