"""Home Assistant, as a feed and as ready tools."""

from freshcall.feeds.home.feed import HomeAssistant

__all__ = ["HomeAssistant"]
