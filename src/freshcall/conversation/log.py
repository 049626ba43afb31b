"""A conversation's entries in the ledger: a head row, and one page for each commit.

Every commit expects the head's revision, so of two writers only one succeeds, and none can add to a
conversation that was erased.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from freshcall.conversation.entries import Entry
from freshcall.conversation.errors import ConversationConflict
from freshcall.core.errors import ConfigError, FreshcallError
from freshcall.core.hashing import random_token
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.engine.records import Records
from freshcall.engine.steps import Flow
from freshcall.usage.selection import labels_of

FORMAT = 1
_PAGES_AT_ONCE = 500
_decode_page = msgspec.json.Decoder(list[Entry]).decode


class _Versioned(msgspec.Struct, frozen=True):
    """All that is known of a later format."""

    format: int


class Head(_Versioned, frozen=True):
    id: str
    tenant: str
    user: str
    provider: str
    nonce: str = ""
    """Tells this conversation from an erased one that had the same ID."""
    pages: int = 0


class News(NamedTuple):
    entries: list[Entry]
    replaces_all: bool = False
    """What was read before is gone: the conversation was erased, or the store went back."""
    is_foreign: bool = False
    """Another writer did this."""


class Log:
    def __init__(self, records: Records, tenant: str, user: str, conversation_id: str, provider: str) -> None:
        self._records = records
        self.key = records.name("chat", tenant, user, conversation_id)
        self._labels = records.owner_labels(tenant, user)
        self._head_labels = labels_of(records, "chats", tenant, user)
        self._blank = Head(FORMAT, conversation_id, tenant, user, provider)
        self.head = self._new_head()
        self._revision: str | None = None
        self._attempted: str | None = None
        """The last commit may have been applied even if the store's answer was lost."""

    def catch_up(self) -> Flow[News]:
        row, head = yield from self._read_head()
        revision = row.revision if row else None
        if revision == self._revision:
            return News([])
        if head.provider != self.head.provider:
            raise ConfigError(
                f"This conversation has provider={head.provider!r}, whose replies cannot be sent to "
                f"{self.head.provider!r}. Start a conversation with another ID."
            )
        continues = head.nonce == self.head.nonce and head.pages > self.head.pages
        entries = yield from self._read_pages(head, self.head.pages if continues else 0)
        self.head, self._revision = head, revision
        return News(entries, not continues, is_foreign=revision is None or revision != self._attempted)

    def append(self, entries: Sequence[Entry], at: float, beside: Sequence[Row]) -> Flow[list[Entry]]:
        """Commit `beside` in the same step. Returns the entries as they will be read back."""
        head = msgspec.structs.replace(self.head, pages=self.head.pages + 1)
        page = msgspec.json.encode(entries)
        stored = _decode_page(page)
        self._attempted = revision = random_token()
        rows = [
            Row(_page_key(head, self.head.pages), page, revision, self._labels, at),
            Row(self.key, msgspec.json.encode(head), revision, self._head_labels, at),
        ]
        batch = Batch([*rows, *beside], expect={self.key: self._revision}, durable=True)
        if not (yield from self._records.link.commit(Change(batch=batch))):
            raise ConversationConflict("Another writer added to this conversation first. Nothing was added.")
        self.head, self._revision = head, revision
        return stored

    def read_all(self) -> Flow[tuple[Head, list[Entry]]]:
        _, head = yield from self._read_head()
        return head, (yield from self._read_pages(head, 0))

    def erase(self, if_revision: str | None = None) -> Flow[bool]:
        """The head goes last, so that an erasure which is cut short can be run again."""
        while True:
            row, head = yield from self._read_head()
            if row is None or if_revision not in (None, row.revision):
                return False
            keys = [*(_page_key(head, page) for page in range(head.pages)), self.key]
            for start in range(0, len(keys), _PAGES_AT_ONCE):
                batch = Batch(
                    delete=keys[start : start + _PAGES_AT_ONCE], expect={self.key: row.revision}, durable=True
                )
                if not (yield from self._records.link.commit(Change(batch=batch))):
                    break
                if_revision = None  # part of it has gone, so the rest must
            else:
                return True

    def _read_head(self) -> Flow[tuple[Row | None, Head]]:
        [row] = yield from self._records.read([self.key])
        return row, head_in(row) if row else self._new_head()

    def _new_head(self) -> Head:
        return msgspec.structs.replace(self._blank, nonce=random_token(10))

    def _read_pages(self, head: Head, first: int) -> Flow[list[Entry]]:
        entries: list[Entry] = []
        for start in range(first, head.pages, _PAGES_AT_ONCE):
            pages = range(start, min(start + _PAGES_AT_ONCE, head.pages))
            for row in (yield from self._records.read([_page_key(head, page) for page in pages])):
                try:
                    entries += _decode_page(row.body if row else b"")
                except (msgspec.DecodeError, UnicodeError):
                    raise FreshcallError(
                        "Part of this conversation is missing from the store or damaged, so it cannot go on. "
                        "erase() it, or start one with another ID."
                    ) from None
        return entries


def head_in(row: Row) -> Head:
    try:
        if (version := msgspec.json.decode(row.body, type=_Versioned).format) > FORMAT:
            raise ConfigError(f"This conversation has format {version}. Upgrade freshcall to open it.")
        return msgspec.json.decode(row.body, type=Head)
    except (msgspec.DecodeError, UnicodeError):
        raise FreshcallError("A conversation's record is damaged. Erasing its user removes it.") from None


def _page_key(head: Head, page: int) -> str:
    return f"chat:{head.nonce}:{page}"
