"""One WebSocket connection to Home Assistant, and the mirror that it keeps."""

import ssl
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import msgspec
from msgspec import Struct
from websockets.exceptions import ConnectionClosed, InvalidStatus, InvalidURI, WebSocketException
from websockets.sync.client import ClientConnection, connect

from freshcall.core.errors import ConfigError, TimedOut
from freshcall.feeds.home.mirror import Mirror, Transition
from freshcall.feeds.home.settings import Entities
from freshcall.feeds.protocol import GIVE_UP_AFTER, IN_SYNC, POLL, Disconnected, Event, Pings

LARGEST_MESSAGE = 64 << 20


class Message(Struct):
    type: str
    id: int = 0
    error: dict[str, Any] | None = None
    event: Any = None


_decode = msgspec.json.Decoder(Message | list[Message]).decode


@contextmanager
def connected(url: str, token: str, visible: Entities) -> Iterator["Connection"]:
    """Authenticated. A mistake in the settings raises `ConfigError`, and an outage `Disconnected`."""
    try:
        # No proxy from the environment: the token would pass through it on its way to the next room.
        with connect(
            url,
            max_size=LARGEST_MESSAGE,
            compression=None,
            proxy=None,
            ping_interval=None,
            close_timeout=POLL,
        ) as socket:
            socket.recv(GIVE_UP_AFTER)
            socket.send(msgspec.json.encode({"type": "auth", "access_token": token}), text=True)
            if _messages(socket, GIVE_UP_AFTER)[0].type != "auth_ok":
                raise ConfigError(
                    "token: Home Assistant did not accept it; make a long-lived access token under Security "
                    "in your Home Assistant profile"
                )
            connection = Connection(socket, visible)
            try:
                yield connection
            finally:
                connection.end()
    except ssl.SSLCertVerificationError as error:
        raise ConfigError(f"url: {error.verify_message}; name the CA's file in SSL_CERT_FILE") from None
    except (Disconnected, ConfigError):
        raise
    except (OSError, WebSocketException) as error:
        if isinstance(error, InvalidURI) or (
            isinstance(error, InvalidStatus) and error.response.status_code < 500
        ):
            raise ConfigError(f"url: {error}; give the address at which you open Home Assistant") from None
        raise Disconnected(
            f"no connection to Home Assistant ({str(error) or type(error).__name__})"
        ) from None


class Connection:
    """One thread runs `follow`. Any other may `ask` and `wait_until`."""

    def __init__(self, socket: ClientConnection, visible: Entities) -> None:
        self.mirror = Mirror(visible.__contains__)
        self.is_open = True
        self._socket, self._visible = socket, visible
        self._ids = count(1)
        self._waiting: dict[int, Future[Message]] = {}
        self._sending, self._progress = threading.Lock(), threading.Condition()

    def follow(self) -> Iterator[Transition | Event]:
        """The first `IN_SYNC` comes once the mirror holds the snapshot, which is not yielded."""
        self._send({"type": "supported_features", "features": {"coalesce_messages": 1}})
        only = {"entity_ids": self._visible.patterns} if self._visible.is_exact else {}
        subscription = self._send({"type": "subscribe_entities", **only})
        pings, ping, has_snapshot = Pings(), None, False
        while True:
            if pings.is_due():
                ping = self._send({"type": "ping"})
            try:
                messages = _messages(self._socket, POLL)
            except TimeoutError:
                yield None
                continue
            for message in messages:
                if message.id == subscription and message.error:
                    raise ConfigError(
                        f"Home Assistant refused to send states: {message.error.get('message')}"
                    )
                if message.type == "event":
                    transitions = list(self.mirror.apply(message.event))
                    yield from transitions if has_snapshot else [IN_SYNC]
                    has_snapshot = True
                elif message.id == ping:
                    pings.answered()
                    yield IN_SYNC if has_snapshot else None
                elif answer := self._waiting.pop(message.id, None):
                    answer.set_result(message)
            with self._progress:
                self._progress.notify_all()

    def ask(self, command: dict[str, Any], timeout: float) -> Message:
        """By the time this returns, all events from before the answer have been applied and yielded."""
        answer: Future[Message] = Future()
        number = self._send(command, answer)
        try:
            return answer.result(timeout)
        except TimeoutError:
            raise TimedOut(f"Home Assistant did not answer within {timeout:g} s.") from None
        finally:
            self._waiting.pop(number, None)

    def wait_until(self, condition: Callable[[], bool], timeout: float) -> None:
        with self._progress:
            self._progress.wait_for(lambda: condition() or not self.is_open, timeout)

    def end(self) -> None:
        with self._progress:
            self.is_open = False
            self._progress.notify_all()
        for answer in self._waiting.copy().values():
            answer.set_exception(Disconnected("The connection to Home Assistant was lost."))

    def _send(self, command: dict[str, Any], answer: Future[Message] | None = None) -> int:
        with self._sending, suppress(ConnectionClosed):  # `follow` notices, and ends what is waiting
            number = next(self._ids)  # under the lock, because they must arrive in order
            if answer:
                self._waiting[number] = answer
            if not self.is_open:
                raise Disconnected("The connection to Home Assistant was lost.")
            self._socket.send(msgspec.json.encode({"id": number, **command}), text=True)
        return number


def _messages(socket: ClientConnection, timeout: float) -> list[Message]:
    try:
        decoded = _decode(socket.recv(timeout, decode=False))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Disconnected("a message was malformed") from None
    return decoded if isinstance(decoded, list) else [decoded]
