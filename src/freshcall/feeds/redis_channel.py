"""Changes that an application publishes on a Redis channel, as JSON: `{"tags": ["order:A1"]}`."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

import msgspec

from freshcall.core.errors import ConfigError
from freshcall.core.policy_fields import as_text, as_texts, converted
from freshcall.core.tags import normal
from freshcall.feeds.protocol import GIVE_UP_AFTER, IN_SYNC, POLL, Changed, Disconnected, Event, Pings

LARGEST_MESSAGE = 1 << 20


class _Message(msgspec.Struct, forbid_unknown_fields=True):
    tags: list[str] | str = []
    tenant: str | int = ""
    user: str | int = ""
    version: str | int = ""
    at: float | None = None


class RedisChannel:
    def __init__(self, name: str = "redis", **settings: Any) -> None:
        """`settings` are `url`, `channel` and, to narrow the scope, `tags`."""
        converters = {"url": as_text, "channel": as_text, "tags": _families}
        fields = converted(settings, converters, ["url", "channel"])
        self.name = name
        self.tags = tuple(fields.get("tags", ()))
        self.scope = self.tags or None
        self._url, self._channel = fields["url"].strip(), fields["channel"]

    def follow(self) -> Generator[Event, None, None]:
        try:
            import redis
        except ModuleNotFoundError:
            raise ConfigError("a Redis feed needs the redis extra: install freshcall[redis]") from None
        timeouts = dict.fromkeys(["socket_timeout", "socket_connect_timeout"], GIVE_UP_AFTER)
        try:
            client = redis.Redis.from_url(self._url, protocol=2, **timeouts)
        except ValueError:
            raise ConfigError("url: expected an address such as redis://host:6379") from None
        try:
            with client, closing(client.pubsub()) as subscription:
                subscription.subscribe(self._channel)
                yield from _listen(subscription)
        except redis.AuthenticationError:
            raise ConfigError("url: Redis did not let it in; write redis://user:password@host:port") from None
        except redis.exceptions.NoPermissionError:
            raise ConfigError(
                f"this Redis user may not listen; run ACL SETUSER <user> +subscribe +ping &{self._channel}"
            ) from None
        except redis.RedisError as error:
            raise Disconnected(f"no connection to Redis ({error})") from None


def _listen(subscription: Any) -> Generator[Event, None, None]:
    pings = Pings()
    while True:
        if pings.is_due():
            subscription.ping()
        message = subscription.get_message(timeout=POLL)
        if message is None:
            yield None
        elif message["type"] == "pong":
            pings.answered()
            yield IN_SYNC
        elif message["type"] == "message":
            yield changed_by(message["data"])
        else:  # the client has subscribed, perhaps anew after reconnecting by itself
            yield Changed()


def changed_by(data: bytes) -> Changed:
    """What cannot be understood may mean anything."""
    if len(data) > LARGEST_MESSAGE:
        return Changed()
    try:
        message = msgspec.json.decode(data, type=_Message)
    except (msgspec.DecodeError, UnicodeError):
        return Changed()
    tenant, user, version = (str(each) for each in (message.tenant, message.user, message.version))
    return Changed(as_texts(message.tags), tenant or None, user or None, version or None, message.at)


def _families(value: Any) -> list[str]:
    tags = [normal(tag) for tag in as_texts(value)]
    if not tags or any("{" in tag for tag in tags):
        raise ConfigError('list the tags that its messages cover, such as ["order:*"], or leave this out')
    return tags
