"""Seeded results of several shapes, each grown to a size in JSON."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pydantic

from freshcall.core.plain import as_text

WORDS = ["order", "parcel", "refund", "invoice", "window", "ledger", "tenant", "receipt", "shipped", "open"]


class Line(pydantic.BaseModel):
    sku: str
    price: Decimal
    added: datetime
    tags: list[str]


@dataclass
class Stop:
    city: str
    minutes: int
    notes: list


def _words(chance, count):
    return " ".join(chance.choices(WORDS, k=count))


def _record(chance):
    return {
        "id": f"{chance.getrandbits(32):08x}",
        "title": _words(chance, 3),
        "price": round(chance.uniform(1, 500), 2),
        "in_stock": chance.random() < 0.5,
        "tags": [_words(chance, 1) for _ in range(2)],
    }


def _line(chance):
    added = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=chance.randrange(10**6))
    return Line(sku=_words(chance, 1), price=Decimal(chance.randrange(9999)) / 100, added=added, tags=["new"])


def _nested(chance, depth=12):
    return [chance.randrange(1000), _nested(chance, depth - 1)] if depth else []


SHAPES = {
    "records": (_record, lambda parts: {"total": len(parts), "items": parts}),
    "Pydantic models": (_line, list),
    "dataclasses": (lambda chance: Stop(_words(chance, 1), chance.randrange(999), [_words(chance, 2)]), list),
    "long text": (lambda chance: _words(chance, 10), "\n".join),
    "non-ASCII text": (lambda chance: {"名前": "".join(chance.choices("注文窓領収書é🙂", k=20))}, list),
    "deep lists": (_nested, list),
}


def value_of(shape, size):
    (make, join), chance, parts, total = SHAPES[shape], random.Random(size), [], 0
    while total < size:
        parts.append(make(chance))
        total += len(as_text(parts[-1]).encode())
    return join(parts)
