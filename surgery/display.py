"""Lets a report show itself in a notebook without importing the views that draw it."""

import functools


@functools.singledispatch
def html_of(report: object) -> str:
    """Render a report. `surgery.views` registers one function per kind of report."""
    raise NotImplementedError(f"no view is registered for {type(report).__name__}")


class Report:
    """Shows as HTML in a notebook, and as its `str` elsewhere."""

    def _repr_html_(self) -> str:
        return html_of(self)

    def __repr__(self) -> str:
        return str(self)
