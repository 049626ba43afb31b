"""What a conversation raises besides `ConfigError` and the gateway's refusals."""

from freshcall.core.errors import FreshcallError


class ConversationConflict(FreshcallError):
    """Someone else is writing to the conversation, or it moved on. What was to be added is not in it."""


class TooManySteps(FreshcallError):
    """The model kept calling tools. The task was ended as unfinished, and the conversation can go on."""
