"""What makes a finding the same one after its lines have moved or been reformatted."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256

from masklint.finding import Finding

_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")
# Formatters add and drop quotes, commas, brackets and continuation marks.
_TOKEN = re.compile(r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)|\w+|[^\s\"',()\\]")


def one_line(excerpt: str) -> str:
    return " ".join(_COMMENT.sub("", excerpt).split())


def essence(excerpt: str) -> str:
    tokens = _TOKEN.finditer(one_line(excerpt))
    return " ".join(repr(float(token[0])) if token["number"] else token[0] for token in tokens)


def fingerprints(findings: Iterable[tuple[str, Finding]]) -> Iterator[str]:
    """For findings with their paths: one each, from content and occurrence and never from lines."""
    seen: Counter[tuple[str, ...]] = Counter()
    for path, finding in findings:
        key = (path, finding.code, finding.scope or finding.layer, essence(finding.excerpt))
        seen[key] += 1
        yield sha256(ascii((key, seen[key])).encode()).hexdigest()[:32]
