"""Turns the editor's messages into calls on the session."""

import asyncio
import io
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from lsprotocol import types as lsp
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol
from pygls.uris import to_fs_path
from pygls.workspace import TextDocument

from masklint import __version__
from masklint.errors import UsageError
from masklint.server.answers import Answers
from masklint.server.buffers import Buffer, Buffers
from masklint.server.session import Session

_SECONDS_BETWEEN_LOOKS_AT_DISK = 2.0
_SECONDS_FOR_MORE_EDITS = 0.002  # Edits that arrived during the last check are taken as one.
_NOTEBOOKS = lsp.NotebookDocumentSyncOptions(
    [lsp.NotebookDocumentFilterWithCells([lsp.NotebookCellLanguage("python")])], save=True
)


class _Document(TextDocument):
    @property
    def lines(self) -> Sequence[str]:
        """pygls also ends a line at a form feed or U+2028, and would then misplace edits."""
        return io.StringIO(self.source, newline="").readlines()


class _Protocol(LanguageServerProtocol):
    def handle_message(self, message: Any) -> None:
        """pygls 3.0 keeps a future for every notification, so each keystroke would leak one."""
        super().handle_message(message)
        futures = getattr(self, "_request_futures", {})
        for key in [key for key, future in futures.items() if future.done()]:
            del futures[key]


class Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__(
            "masklint", __version__, notebook_document_sync=_NOTEBOOKS, protocol_cls=_Protocol
        )
        self._session = Session()
        self._paths: dict[str, str] = {}  # By the URI of each open file or notebook.
        self._complaint = ""
        self.was_shut_down = False
        self._timer: asyncio.TimerHandle | None = None
        actions = lsp.CodeActionOptions([lsp.CodeActionKind.QuickFix])
        self._on(lsp.INITIALIZE, self._enter_workspace)
        self._on(lsp.INITIALIZED, lambda _: self._keep_looking_at_disk())
        self._on(lsp.SHUTDOWN, lambda _: setattr(self, "was_shut_down", True))
        self._on(lsp.TEXT_DOCUMENT_DID_OPEN, lambda p: self._file(p.text_document.uri, True))
        self._on(lsp.TEXT_DOCUMENT_DID_CHANGE, lambda p: self._file(p.text_document.uri, False))
        self._on(lsp.TEXT_DOCUMENT_DID_SAVE, lambda p: self._file(p.text_document.uri, True))
        self._on(lsp.TEXT_DOCUMENT_DID_CLOSE, lambda p: self._close(p.text_document.uri))
        self._on(lsp.NOTEBOOK_DOCUMENT_DID_OPEN, lambda p: self._notebook(p, True))
        self._on(lsp.NOTEBOOK_DOCUMENT_DID_CHANGE, lambda p: self._notebook(p, False))
        self._on(lsp.NOTEBOOK_DOCUMENT_DID_SAVE, lambda p: self._notebook(p, True))
        self._on(lsp.NOTEBOOK_DOCUMENT_DID_CLOSE, lambda p: self._close(p.notebook_document.uri))
        self._on(lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES, lambda _: self._look_at_everything())
        self._on(lsp.WORKSPACE_DID_CHANGE_CONFIGURATION, lambda _: self._look_at_everything())
        self._on(lsp.TEXT_DOCUMENT_HOVER, self._hover)
        self._on(lsp.TEXT_DOCUMENT_CODE_ACTION, self._code_actions, actions)

    def _on(self, method: str, handle: Callable[[Any], object], options: object = None) -> None:
        self.feature(method, options)(lambda params: handle(params))  # pygls marks the function.

    def _enter_workspace(self, params: lsp.InitializeParams) -> None:
        """Settings are then found as `masklint check` finds them in the project's folder."""
        folders = [to_fs_path(folder.uri) for folder in params.workspace_folders or ()]
        with suppress(OSError):
            os.chdir(self.workspace.root_path or next(filter(None, folders), "."))

    def _buffer(self, uri: str) -> Buffer:
        document = self.workspace.get_text_document(uri)
        document.__class__ = _Document
        return Buffer(uri, document.version, document.source, checked=document.source)

    def _file(self, uri: str, is_saved: bool) -> None:
        document = self.workspace.get_text_document(uri)
        is_open = document.version is not None
        if is_open and (document.language_id == "python" or uri.lower().endswith(".py")):
            # Some editors open a cell, or a whole notebook, as a Python document.
            is_cell = ".ipynb" in uri.lower()
            if not self.workspace.get_notebook_document(cell_uri=uri):
                self._edit(uri, {1 if is_cell else None: self._buffer(uri)}, is_saved)
        elif is_saved:
            self._look_at_everything()

    def _notebook(self, params: Any, is_saved: bool) -> None:
        uri = params.notebook_document.uri
        notebook = self.workspace.get_notebook_document(notebook_uri=uri)
        buffers: Buffers = {
            number: self._buffer(cell.document)
            for number, cell in enumerate(notebook.cells if notebook else (), 1)
            if cell.kind == lsp.NotebookCellKind.Code
            and self.workspace.get_text_document(cell.document).language_id == "python"
        }
        self._edit(uri, buffers, is_saved)

    def _edit(self, uri: str, buffers: Buffers, is_saved: bool) -> None:
        path = self._paths.setdefault(uri, _path_for(uri, is_notebook=None not in buffers))
        self._clear(path, kept={buffer.uri for buffer in buffers.values()})
        self._session.edit(path, buffers, is_saved)
        if is_saved:
            self._look_at_everything()
        self._schedule()

    def _close(self, uri: str) -> None:
        if path := self._paths.pop(uri, None):
            self._clear(path, kept=set())
            self._session.close(path)
            self._schedule()

    def _clear(self, path: str, kept: set[str]) -> None:
        for buffer in self._session.open.get(path, {}).values():
            if buffer.uri not in kept:
                self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(buffer.uri, []))

    def _look_at_everything(self) -> None:
        self._session.look_at_disk()
        self._session.forget_settings()
        self._schedule()

    def _keep_looking_at_disk(self) -> None:
        loop = asyncio.get_running_loop()
        loop.call_later(_SECONDS_BETWEEN_LOOKS_AT_DISK, self._keep_looking_at_disk)
        self._session.look_at_disk()
        self._schedule()

    def _schedule(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_SECONDS_FOR_MORE_EDITS, self._work)

    def _work(self) -> None:
        """One file at a time, so that a new edit never waits for all the files that are open."""
        if path := self._session.next_due():
            self._check(path)
            self._schedule()

    def _check(self, path: str) -> None:
        try:
            self._session.check(path)
        except UsageError as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                message = lsp.ShowMessageParams(lsp.MessageType.Error, f"masklint: {error}")
                self.window_show_message(message)
        for cell, buffer in self._session.open[path].items():
            diagnostics = self._answers(path, cell).diagnostics()
            report = lsp.PublishDiagnosticsParams(buffer.uri, diagnostics, buffer.version)
            self.text_document_publish_diagnostics(report)

    def _answers(self, path: str, cell: int | None) -> Answers:
        return Answers(self._session, path, cell, self.workspace.position_codec.client_num_units)

    def _answers_for(self, uri: str) -> Answers | None:
        for path, buffers in self._session.open.items():
            for cell, buffer in buffers.items():
                if buffer.uri == uri:
                    if self._session.is_due(path):
                        self._check(path)
                    return self._answers(path, cell)
        return None

    def _hover(self, params: lsp.HoverParams) -> lsp.Hover | None:
        answers = self._answers_for(params.text_document.uri)
        return answers.hover(params.position) if answers else None

    def _code_actions(self, params: lsp.CodeActionParams) -> list[lsp.CodeAction]:
        answers, kinds = self._answers_for(params.text_document.uri), params.context.only
        is_wanted = not kinds or lsp.CodeActionKind.QuickFix in kinds
        return list(answers.actions(params.range)) if answers and is_wanted else []


def _path_for(uri: str, is_notebook: bool) -> str:
    """A buffer that has no file is taken to lie in the workspace's folder."""
    if "#" not in uri and (path := to_fs_path(uri)):
        folder, name = os.path.split(path)
        # The working folder has its links resolved, and paths are compared with it.
        return os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(f"untitled-{abs(hash(uri))}{'.ipynb' if is_notebook else '.py'}")
