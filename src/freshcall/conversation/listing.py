"""The conversations that a gateway keeps."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime

import msgspec

from freshcall.conversation.log import Head, Log, head_in
from freshcall.core.errors import FreshcallError
from freshcall.core.policy_fields import positive_seconds
from freshcall.core.quantities import Duration
from freshcall.core.result import moment
from freshcall.engine.ports import Row
from freshcall.gateway.facade import Gateway
from freshcall.usage.selection import label_for, newest_first


class Stored(msgspec.Struct, frozen=True):
    """What it takes to open a conversation again."""

    id: str
    tenant: str
    user: str
    provider: str
    updated_at: datetime


def list_conversations(
    gateway: Gateway, *, tenant: str | None = None, user: str | None = None
) -> Iterator[Stored]:
    """The latest first. With no selector, those of every tenant and user."""
    for row, head in _heads(gateway, tenant, user):
        yield Stored(head.id, head.tenant, head.user, head.provider, moment(row.at))


def erase_conversations(
    gateway: Gateway, *, idle_for: Duration, tenant: str | None = None, user: str | None = None
) -> int:
    """Delete those to which nothing has been added for this long, such as "90d". Returns how many."""
    records, erased = gateway.engine.records, 0
    before = records.link.clock.wall() - positive_seconds(idle_for)
    try:
        for row, head in _heads(gateway, tenant, user, before):
            log = Log(records, head.tenant, head.user, head.id, head.provider)
            erased += gateway.run(log.erase(if_revision=row.revision))
    finally:
        gateway.run(records.link.ask(records.link.store.scrub))
    return erased


def _heads(
    gateway: Gateway, tenant: str | None, user: str | None, before: float | None = None
) -> Iterator[tuple[Row, Head]]:
    """One that cannot be read is raised last, so that it keeps no other from being listed or erased."""
    unreadable = None
    for row in newest_first(gateway, label_for(gateway.engine.records, "chats", tenant, user), before):
        try:
            yield row, head_in(row)
        except FreshcallError as error:
            unreadable = error
    if unreadable:
        raise unreadable
