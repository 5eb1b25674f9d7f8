import asyncio
import itertools
import json
import os
import subprocess
import sys

import pytest_asyncio
from lsprotocol import types as lsp
from pytest_lsp import ClientServerConfig, client_capabilities


class Editor:
    """A real client, in a scratch project. Its methods wait until the server has answered."""

    def __init__(self, client, root):
        self.client, self.root, self._versions = client, root, itertools.count(1)

    def uri(self, name):
        return name if ":" in name else (self.root / name).as_uri()

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text, encoding="utf-8")

    def item(self, name, text, language="python"):
        return lsp.TextDocumentItem(self.uri(name), language, next(self._versions), text)

    def versioned(self, name):
        return lsp.VersionedTextDocumentIdentifier(next(self._versions), self.uri(name))

    def change(self, text, place=None):
        if place is None:
            return lsp.TextDocumentContentChangeWholeDocument(text)
        ends = lsp.Position(*place[:2]), lsp.Position(*place[2:] or place)
        return lsp.TextDocumentContentChangePartial(lsp.Range(*ends), text)

    async def open(self, name, text):
        self.client.text_document_did_open(lsp.DidOpenTextDocumentParams(self.item(name, text)))
        return await self.diagnostics(name)

    async def type(self, name, text, place=None):
        changes = [self.change(text, place)]
        self.client.text_document_did_change(
            lsp.DidChangeTextDocumentParams(self.versioned(name), changes)
        )
        return await self.diagnostics(name)

    async def save(self, name, text):
        self.write(name, text)
        document = lsp.TextDocumentIdentifier(self.uri(name))
        self.client.text_document_did_save(lsp.DidSaveTextDocumentParams(document))
        return await self.diagnostics(name)

    def close(self, name):
        document = lsp.TextDocumentIdentifier(self.uri(name))
        self.client.text_document_did_close(lsp.DidCloseTextDocumentParams(document))

    async def hover(self, name, line, character):
        document = lsp.TextDocumentIdentifier(self.uri(name))
        params = lsp.HoverParams(document, lsp.Position(line, character))
        return await self.client.text_document_hover_async(params)

    async def diagnostics(self, name):
        await self.hover(name, 0, 0)  # The server publishes what is due before it answers.
        return list(self.client.diagnostics.get(self.uri(name), []))

    async def until(self, name, codes):
        """Waits for diagnostics that the server sends unasked."""
        while [found.code for found in self.client.diagnostics[self.uri(name)]] != codes:
            published = self.client.wait_for_notification(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
            await asyncio.wait_for(published, 30)

    async def actions(self, name, diagnostic):
        document = lsp.TextDocumentIdentifier(self.uri(name))
        params = lsp.CodeActionParams(document, diagnostic.range, lsp.CodeActionContext([]))
        return await self.client.text_document_code_action_async(params)

    async def apply(self, action):
        ((uri, edits),) = action.edit.changes.items()
        for edit in reversed(edits):
            start, end = edit.range.start, edit.range.end
            place = (start.line, start.character, end.line, end.character)
            diagnostics = await self.type(uri, edit.new_text, place)
        return diagnostics

    def check(self):
        command = [sys.executable, "-m", "masklint", "check", "--no-cache", "--format", "json"]
        return json.loads(subprocess.run(command, cwd=self.root, capture_output=True).stdout)


@pytest_asyncio.fixture
async def editor(tmp_path):
    (tmp_path / ".git").mkdir()
    command = [sys.executable, "-m", "masklint", "server"]
    client = await ClientServerConfig(command, server_env=dict(os.environ)).start()
    capabilities = client_capabilities("visual_studio_code")
    await client.initialize_session(lsp.InitializeParams(capabilities, root_uri=tmp_path.as_uri()))
    yield Editor(client, tmp_path)
    await client.shutdown_session()
    await client.stop()
