"""Conversations that keep the provider's prompt cache warm."""

from freshcall.conversation.entries import Reply
from freshcall.conversation.errors import ConversationConflict, TooManySteps
from freshcall.conversation.facade import Conversation
from freshcall.conversation.listing import erase_conversations, list_conversations
from freshcall.conversation.notices import Notice, NoticeBox, NoticeSource
from freshcall.conversation.prefix import record_requests
from freshcall.conversation.transcript import Request

__all__ = [
    "Conversation",
    "ConversationConflict",
    "Notice",
    "NoticeBox",
    "NoticeSource",
    "Reply",
    "Request",
    "TooManySteps",
    "erase_conversations",
    "list_conversations",
    "record_requests",
]
