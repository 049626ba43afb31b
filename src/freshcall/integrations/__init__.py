"""Adapters for agent frameworks, a module each. `adapter` holds the logic that they share."""
