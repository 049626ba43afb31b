"""Outside changes in. A feed listens to a source and stamps tags; while it is not in sync it holds them."""

from freshcall.feeds.board import FeedStatus, feed_statuses, forget_feed
from freshcall.feeds.config import configured_feeds
from freshcall.feeds.group import Feeds
from freshcall.feeds.protocol import IN_SYNC, Changed, Event, Feed

__all__ = [
    "IN_SYNC",
    "Changed",
    "Event",
    "Feed",
    "FeedStatus",
    "Feeds",
    "configured_feeds",
    "feed_statuses",
    "forget_feed",
]
