"""`masklint rule`"""

from argparse import ArgumentParser, Namespace

from masklint.catalogue import pages
from masklint.errors import UsageError, nearest
from masklint.report import emit


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("code", nargs="?", metavar="CODE", help="such as MSK201, or a rule's name")


def run(options: Namespace) -> int:
    if options.code is None:
        width = max(len(page.name) for page in pages().values())
        rows = (f"{page.code}  {page.name:{width}}  {page.summary}\n" for page in pages().values())
        emit("".join(rows), None)
        return 0
    by_word = {word: page for page in pages().values() for word in (page.code, page.name)}
    page = by_word.get(options.code) or by_word.get(options.code.upper())
    if page is None:
        raise UsageError(
            f"there is no rule {options.code!r}; did you mean {nearest(options.code, by_word)}?"
        )
    emit(page.markdown, None)
    return 0
