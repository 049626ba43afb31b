"""What a tool's or a field's name hints at. A hint alone never makes a tool a read."""

import re

_READING = frozenset(
    """browse calc calculate check compute convert count describe estimate fetch find get glob grep inspect
    is list load look lookup preview query read retrieve search show stat view""".split()  # noqa: SIM905
)
_ACTING = frozenset(
    """ack acquire add allocate and apply approve archive assign cancel claim clear close consume create
    delete dequeue edit exec execute generate increment insert invite lock mark modify move new next or pay
    poll pop publish put refresh register remove rename reserve reset run save send set submit sync take
    then toggle update upload upsert write""".split()  # noqa: SIM905
)
_IDENTIFYING = frozenset("code email id ids isbn key number path ref sku slug uri url username uuid".split())  # noqa: SIM905


def words_in(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_A-Za-z]+", name)]


def sounds_like_read(tool: str) -> bool:
    """`get_order` and `shop.orders.list` do; `get_or_create_order` does not."""
    words = words_in(tool)
    if not _ACTING.isdisjoint(words) or words[:2] in (["check", "in"], ["check", "out"]):
        return False
    return not _READING.isdisjoint(words)


def subject_of(tool: str) -> str:
    """The name without its verb, fit for a tag's family."""
    words = words_in(tool)
    return "_".join([word for word in words if word not in _READING] or words or ["tool"])


def share_a_subject(first: str, second: str) -> bool:
    """`list_orders` and `create_order` do."""
    nouns = [{word.removesuffix("s") for word in subject_of(tool).split("_")} for tool in (first, second)]
    return bool(nouns[0] & nouns[1])


def sounds_like_identifier(field: str) -> bool:
    return not _IDENTIFYING.isdisjoint(words_in(field)[-1:])
