"""Writes findings for people and for CI. Each format is a module with a `render` function."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from masklint.errors import UsageError
from masklint.finding import Finding
from masklint.sources.files import replace_file

FORMATS = ("text", "json", "sarif", "github", "gitlab")


def render(format_name: str, findings: Sequence[Finding]) -> str:
    """Paths in the findings are absolute, or relative to the working folder."""
    text: str = import_module(f"masklint.report.{format_name}").render(findings)
    return text


def emit(text: str, output_file: str | None) -> None:
    if output_file is None:
        encoding = sys.stdout.encoding or "utf-8"
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return
    content = text.encode(errors="backslashreplace")
    try:
        if os.path.exists(output_file) and not os.path.isfile(output_file):
            with open(output_file, "wb") as stream:  # Such as /dev/null, which must stay a device.
                stream.write(content)
        else:
            os.makedirs(os.path.dirname(os.path.abspath(output_file)), exist_ok=True)
            replace_file(output_file, content)
    except OSError as error:
        raise UsageError(f"cannot write {output_file}: {error.strerror}") from None
