"""Times the language server's answer to an edit, and watches its memory over many edits.

    python benchmarks/server_latency.py TREE [--edits 10000]

It types into each of the three files of TREE that mention masks and are nearest to 1,000 lines.
Memory is read from /proc, so it needs Linux.
"""

import argparse
import json
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median, quantiles

TYPED = "total_{} = ops.sum(values * weights[:, None], axis=1)"


class Client:
    def __init__(self, root):
        command = [sys.executable, "-m", "masklint", "server"]
        self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.version = 0
        self.send("initialize", {"capabilities": {}, "rootUri": root.as_uri()}, id=0)
        self.receive()
        self.send("initialized", {})

    def send(self, method, params, **more):
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.server.stdin.flush()

    def receive(self):
        headers = dict(line.split(b":") for line in iter(self.server.stdout.readline, b"\r\n"))
        return json.loads(self.server.stdout.read(int(headers[b"Content-Length"])))

    def timed(self, method, document, **params):
        """Milliseconds until the diagnostics of this version arrive."""
        self.version += 1
        start = time.perf_counter()
        self.send(method, {"textDocument": document | {"version": self.version}, **params})
        while self.receive()["params"].get("version") != self.version:
            pass
        return (time.perf_counter() - start) * 1000

    def open(self, path):
        document = {"uri": path.as_uri(), "languageId": "python", "text": path.read_text("utf-8")}
        return self.timed("textDocument/didOpen", document)

    def replace_line(self, path, line, text):
        place = {"start": {"line": line, "character": 0}, "end": {"line": line + 1, "character": 0}}
        changes = [{"range": place, "text": f"{text}\n"}]
        return self.timed("textDocument/didChange", {"uri": path.as_uri()}, contentChanges=changes)

    def megabytes(self):
        status = Path(f"/proc/{self.server.pid}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) / 1024


def keystrokes():
    """A line as it stands after each key. Most of these do not parse."""
    for number in range(sys.maxsize):
        line = TYPED.format(number)
        yield from (line[:end] for end in range(1, len(line) + 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=lambda name: Path(name).resolve())
    parser.add_argument("--edits", type=int, default=10_000)
    options = parser.parse_args()
    texts = {path: path.read_bytes() for path in options.tree.rglob("*.py")}
    lengths = {path: text.count(b"\n") for path, text in texts.items() if b"mask" in text}
    files = sorted(lengths, key=lambda path: abs(lengths[path] - 1000))[:3]
    client = Client(options.tree)
    for path in files:
        first = client.open(path)
        rows = {"valid": map(TYPED.format, range(100)), "keystroke": islice(keystrokes(), 100)}
        print(f"{path.name}, {lengths[path]} lines: opened in {first:.0f} ms", end="")
        for name, lines in rows.items():
            times = [client.replace_line(path, lengths[path], line) for line in lines]
            print(
                f"; {name} {median(times):.0f} ms, 95% in {quantiles(times, n=20)[-1]:.0f}", end=""
            )
        print(flush=True)
    edits = zip(range(1, options.edits + 1), cycle(files), keystrokes())
    for number, path, line in edits:
        client.replace_line(path, lengths[path], line)
        if number % max(options.edits // 5, 1) == 0:
            print(f"after {number:,} edits: {client.megabytes():.0f} MB", flush=True)
    client.server.stdin.close()
    client.server.wait()


if __name__ == "__main__":
    main()
