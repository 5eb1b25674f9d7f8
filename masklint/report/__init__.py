"""Writes findings for people and for CI. Each format is a module with a `render` function."""

import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module

from masklint.errors import UsageError
from masklint.finding import Finding
from masklint.report.places import Places
from masklint.sources.files import read_bytes, replace_file

FORMATS = ("text", "concise", "json", "sarif", "github", "gitlab")
_FOR_CI = ("sarif", "github", "gitlab")


def render(
    format_name: str,
    findings: Sequence[Finding],
    colour: bool = False,
    read: Callable[[str], bytes] = read_bytes,
) -> str:
    """Paths in the findings are absolute, or relative to the working folder."""
    module, places = (
        import_module(f"masklint.report.{format_name}"),
        Places(format_name in _FOR_CI, read),
    )
    options = {"colour": colour} if format_name == "text" else {}
    text: str = module.render(findings, places, **options)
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
