"""Metrics, spans and reports."""
