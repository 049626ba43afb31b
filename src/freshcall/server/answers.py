"""Carries a 2025 client's answer to the process that asked.

An answer is a request of its own, so it may reach any worker or replica. It waits in the store, briefly and
encrypted, since it may be what a person typed.
"""

import asyncio
import hmac
from base64 import urlsafe_b64encode
from contextlib import suppress

import msgspec
from cryptography.fernet import Fernet

from freshcall.core.errors import StoreDown
from freshcall.core.hashing import random_token, spelled_out
from freshcall.engine.link import Change
from freshcall.engine.ports import Batch, Row
from freshcall.gateway.facade import Gateway
from freshcall.mcp.peer import Message

_LOOK_EVERY = 0.25
_KEPT_FOR = 60.0


class Answers:
    def __init__(self, gateway: Gateway, session_id: str) -> None:
        self._gateway, self._session_id = gateway, session_id

    def new_question_id(self) -> str:
        """Signed, so that a client cannot fill the store with answers to nothing."""
        return self._signed(random_token())

    async def pass_on(self, answer: Message) -> None:
        """Raises `StoreDown`, so that the client knows that its answer did not arrive."""
        question_id = str(answer.id)
        if hmac.compare_digest(question_id.encode(), self._signed(question_id.partition(".")[0]).encode()):
            body = self._cipher().encrypt(msgspec.json.encode(answer))
            row = Row(self._key(question_id), body, "answered", lifetime=_KEPT_FOR)
            await self._gateway.arun(self._gateway.engine.link.commit(Change(batch=Batch([row]))))

    async def wait_for(self, question_id: str, answered_here: asyncio.Future[Message]) -> Message:
        engine = self._gateway.engine
        while not (await asyncio.wait([answered_here], timeout=_LOOK_EVERY))[0]:
            if not engine.link.down:
                with suppress(StoreDown):
                    [row] = await self._gateway.arun(engine.records.read([self._key(question_id)]))
                    if row:
                        return msgspec.json.decode(self._cipher().decrypt(row.body), type=Message)
        return answered_here.result()

    def _digest(self, *parts: str) -> bytes:
        return self._gateway.engine.link.hasher.digest(spelled_out("mcp-answer", self._session_id, *parts))

    def _signed(self, nonce: str) -> str:
        return f"{nonce}.{self._digest('question', nonce).hex()}"

    def _key(self, question_id: str) -> str:
        return self._gateway.engine.records.name("mcp-answer", question_id)

    def _cipher(self) -> Fernet:
        return Fernet(urlsafe_b64encode(self._digest("sign")[:16] + self._digest("encrypt")[:16]))
