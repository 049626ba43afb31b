"""Which images may join a history. One that the provider refuses would be refused with every later request.

The limits are Anthropic's, which are tighter than OpenAI's.
"""

from __future__ import annotations

import base64
import re
import struct
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from freshcall.conversation.entries import Answered, Entry, Image

MAX_BYTES = 5_000_000  # of base64, as is the next
MAX_BYTES_IN_ALL = 20_000_000
MAX_SIDE = 8000
_SMALL_SIDE, _MOST_IF_SMALL, _MOST = 2000, 100, 20
_NO_ROOM = "[freshcall] Images are left out, because the conversation has no room for more in this task."

_SIGNATURE = re.compile(rb"(?s)(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)")
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# Where the width is, its bits, the bit at which the height starts, and what to add to both.
_WEBP_SIDES = {b"VP8 ": (26, 14, 16, 0), b"VP8L": (21, 14, 14, 1), b"VP8X": (24, 24, 24, 1)}


def checked(data: str) -> Image | str:
    """The image in this base64, or why it cannot be shown. Its bytes decide its type, not its label."""
    if len(data) > MAX_BYTES:
        return f"it is over {MAX_BYTES // 10**6} MB"
    try:
        raw = base64.b64decode(data)
        kind = found.lastgroup if (found := _SIGNATURE.match(raw)) else None
        side = _longest_side(kind, raw)
    except (ValueError, struct.error):
        side = 0
    if not side:
        return "it is not a PNG, JPEG, GIF or WebP file"
    if side > MAX_SIDE:
        return f"it is over {MAX_SIDE} pixels high or wide"
    return Image(f"image/{kind}", base64.b64encode(raw).decode(), side)


def left_out(what: str, why: str) -> str:
    return f"[freshcall] {what} is left out, because {why}."


def fitted(answers: Iterable[Answered], earlier: Iterable[Entry]) -> Iterator[Answered]:
    """The answers, less the images for which the history has no room."""
    shown: list[Image] | None = None
    for answer in answers:
        if answer.images:
            if shown is None:
                shown = [image for entry in earlier if isinstance(entry, Answered) for image in entry.images]
            before = len(shown)
            for image in answer.images:
                if _fit([*shown, image]):
                    shown.append(image)
            if (kept := shown[before:]) != answer.images:
                answer = replace(answer, text=f"{answer.text}\n{_NO_ROOM}", images=kept, lacked_room=True)
        yield answer


def _fit(images: list[Image]) -> bool:
    most = _MOST if any(image.side > _SMALL_SIDE for image in images) else _MOST_IF_SMALL
    return len(images) <= most and sum(len(image.data) for image in images) <= MAX_BYTES_IN_ALL


def _longest_side(kind: str | None, raw: bytes) -> int:
    sides: Iterable[int] = [0]
    if kind == "png":
        sides = struct.unpack_from(">II", raw, 16)
    elif kind == "gif":
        sides = struct.unpack_from("<HH", raw, 6)
    elif kind == "jpeg":
        at = 2
        while (segment := struct.unpack_from(">xBH", raw, at))[0] not in _JPEG_FRAMES:
            at += 2 + segment[1]
        sides = struct.unpack_from(">HH", raw, at + 5)
    elif kind == "webp":
        offset, bits, start, extra = _WEBP_SIDES.get(raw[12:16]) or (0, 0, 0, 0)
        packed = int.from_bytes(raw[offset : offset + 6], "little")
        sides = [(packed >> shift) % (1 << bits) + extra for shift in (0, start)]
    return max(sides)
