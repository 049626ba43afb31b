"""The kinds of run. Faults that need a rare schedule are only found in weather that favours it."""

from dataclasses import dataclass, field

from tests.simulation.shop import POLICIES

_TRAFFIC = {"read": 50, "write": 18, "repeat": 8, "invalidate": 5}
_FAULTS = dict.fromkeys(["crash", "pause", "cancel", "cut", "outage", "reset", "evict", "settle", "bar"], 2)
_FATES = {"done": 12, "rejected": 2, "failed": 1, "slow": 1, "late": 1, "lost": 1}
_AMBUSHES = dict.fromkeys([*_TRAFFIC, "crash", "pause", "cancel", "cut", "reset"], 1)
_BRISK, _MIXED, _SLOW = (0.002, 0.002, 0.01), (0.001, 0.005, 0.05, 0.5, 4), (0.002, 2, 8)


@dataclass(frozen=True)
class Weather:
    actions: dict = field(default_factory=lambda: _TRAFFIC | _FAULTS)
    """How often each happens, against the others. The same goes for `fates`."""
    fates: dict = field(default_factory=lambda: _FATES)
    """What the origin does with a write."""
    ambush: float = 0.1
    """The share of a write's steps that are followed at once by one of `ambushes`, aimed at it."""
    ambushes: dict = field(default_factory=lambda: _AMBUSHES)
    tools: tuple = tuple(POLICIES)
    gaps: tuple = _MIXED
    """Typical seconds between two actions."""
    troubles: tuple = (0.02, 0.3, 3, 15, 70)
    """The longest seconds of a pause or an outage."""
    origin_delays: tuple = (0.001, 0.001, 0.01, 0.1)
    read_failure: float = 0.05
    loss: float = 0.01
    """The share of the store's requests and replies that are lost."""
    lag: float = 0.05
    """The share that take about a lease, or longer."""


WEATHERS = {
    "anything": Weather(),
    "races": Weather(
        _TRAFFIC | {"pause": 6, "cancel": 3, "reset": 3, "crash": 2, "evict": 2},
        {"done": 8, "rejected": 1, "failed": 1},
        ambush=0.25,
        ambushes={"repeat": 4, "reset": 3, "read": 3, "crash": 1, "cancel": 1, "write": 1},
        gaps=_BRISK,
        troubles=(0.03,),
        origin_delays=(0.0005, 0.0005, 0.02),
        loss=0,
        lag=0.08,
    ),
    "outages": Weather(
        _TRAFFIC | {"cut": 6, "outage": 4, "crash": 3, "reset": 1},
        gaps=(0.002, 0.05, 0.2),
        troubles=(0.05, 0.5),
        loss=0.03,
    ),
    "slow writes": Weather(
        {"read": 50, "write": 7, "repeat": 4, "settle": 6, "crash": 2, "reset": 2, "pause": 1, "cancel": 1},
        {"done": 1, "slow": 3, "late": 3, "lost": 1},
        ambush=0.15,
        ambushes={"crash": 2, "reset": 1, "cancel": 1},
        tools=("get_stock", "report", "update", "refund", "migrate"),
        gaps=_SLOW,
        loss=0.002,
    ),
    "receipts": Weather(
        {"read": 30, "write": 35, "repeat": 12, "invalidate": 8, "reset": 1, "cancel": 1, "pause": 1},
        {"done": 4, "rejected": 3, "lost": 0.3},
        ambush=0.3,
        ambushes={"invalidate": 3, "write": 3, "repeat": 1},
        tools=("get_order", "cancel", "notify", "ship", "update"),
        gaps=(*_BRISK * 6, 0.1, 20),
        origin_delays=(0.001, 0.01),
        loss=0.002,
    ),
    "receipts in outages": Weather(
        {"read": 30, "write": 40, "repeat": 5, "cut": 5, "crash": 1},
        {"done": 8, "rejected": 1, "late": 1},
        ambush=0.1,
        ambushes={"cut": 1},
        tools=("get_order", "cancel", "update"),
        gaps=(0.01, 0.05),
        troubles=(0.1,),
        origin_delays=(0.001,),
    ),
    "nesting": Weather(
        {"read": 60, "write": 8, "invalidate": 14, "reset": 4},
        {"done": 1},
        ambush=0,
        tools=("dashboard", "dashboard", "get_stock", "update"),
        gaps=(0.0003, 0.001, 0.012),
        origin_delays=(0.0002, 0.002),
        read_failure=0,
        loss=0,
        lag=0.1,
    ),
    "failing origin": Weather(
        _TRAFFIC | {"read": 90, "cancel": 6, "cut": 1, "bar": 2},
        {"done": 1},
        tools=("get_price", "dashboard", "list_orders", "update"),
        gaps=(0.002, 0.02, 2),
        origin_delays=(0.001, 0.05),
        read_failure=0.3,
    ),
}
