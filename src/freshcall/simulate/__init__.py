"""Recorded agent traffic in; savings, wrong hits and a suggested policy out."""

from freshcall.simulate.logs import Log
from freshcall.simulate.replay import replay_log
from freshcall.simulate.report import Report

__all__ = ["Log", "Report", "replay_log"]
