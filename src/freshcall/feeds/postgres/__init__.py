"""PostgreSQL, by logical replication."""

from freshcall.feeds.postgres.feed import Postgres

__all__ = ["Postgres"]
