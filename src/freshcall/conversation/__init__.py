"""Conversations that keep the provider's prompt cache warm."""
