"""Images and other blocks in the results of MCP tools."""

import base64
import json
import struct

import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import Caller, ConfigError, Gateway
from freshcall.conversation import images
from freshcall.conversation.entries import Image
from freshcall.core.dialect import Dialect
from freshcall.gateway.config_file import parse_config
from freshcall.mcp.catalog import Catalog
from freshcall.mcp.dialect import MCP
from tests.conversation.home import assert_append_only, exchange, only, results, talk
from tests.conversation.provider_replies import Turn
from tests.mcp.support import Project, reads

SNAP = Turn(calls=[("camera", {})])


def png(width=4, height=3, padding=0):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + bytes(padding)


def encoded(raw):
    return base64.b64encode(raw).decode()


def image(raw):
    return {"type": "image", "data": encoded(raw), "mimeType": "image/png"}


def camera(*content, dialect=MCP, policy=None, **rest):
    """A gateway whose one tool has this result."""
    tools = {"camera": {"kind": "read", "ttl": 60, **(policy or {})}}
    gateway = Gateway.from_config(parse_config({"name": "home", "store": "memory://", "tools": tools}))
    result = {"content": list(content), **rest}
    gateway.toolbox.add_remote(
        "camera", lambda _: result, upstream="python", schema={}, version="1", dialect=dialect
    )
    return gateway


def images_in(provider):
    return provider.prompts()[-1].count('"type": "image"')


@pytest.mark.anyio
async def test_a_real_mcp_servers_image_reaches_the_model_or_is_said_to_be_left_out(
    provider, tmp_path, monkeypatch
):
    project, look = Project(tmp_path), Turn(calls=[("picture", {})])
    monkeypatch.setenv("JOURNAL", str(project.journal))
    provider.will(look, look, "A dot.")
    with Gateway.from_config(project.configure(project.upstream(), reads("picture")).config) as gateway:
        async with Catalog(gateway).running():
            chat = talk(gateway, provider)
            await chat.asay("What do you see?")
            await chat.arun(provider.create)
    marker = {
        "anthropic": '{"type": "base64", "media_type": "image/png", "data": "iVBOR',
        "openai-responses": '{"type": "input_image", "image_url": "data:image/png;base64,iVBOR',
    }.get(provider.name, "An image is left out, because this API takes only text")
    prompt = provider.prompts()[-1]
    assert prompt.count(marker) == 2 and "Reused result" in prompt
    assert prompt.count("iVBOR") == 2 * ("iVBOR" in marker), "base64 is never sent as text"
    assert_append_only(provider.prompts())


def webp(kind, body):
    return b"RIFF\0\0\0\0WEBP" + kind + bytes(4) + body


@pytest.mark.parametrize("sides", [(640, 7), (7, 640)])
def test_type_and_size_are_read_from_the_bytes(sides):
    width, height = sides
    files = [
        ("png", png(*sides)),
        ("gif", b"GIF89a" + struct.pack("<HH", *sides)),
        ("jpeg", b"\xff\xd8\xff\xc4\0\x04ab\xff\xc2\0\x11\x08" + struct.pack(">HH", *sides)),
        ("webp", webp(b"VP8 ", bytes(6) + struct.pack("<HH", *sides))),
        ("webp", webp(b"VP8L", b"/" + struct.pack("<I", width - 1 | (height - 1) << 14))),
        ("webp", webp(b"VP8X", bytes(4) + (width - 1 | (height - 1) << 24).to_bytes(6, "little"))),
    ]
    for kind, raw in files:
        assert images.checked(base64.encodebytes(raw).decode()) == Image(f"image/{kind}", encoded(raw), 640)


@given(st.sampled_from([b"", png()[:16], b"GIF89a", b"\xff\xd8\xff", webp(b"VP8X", b"")]), st.binary())
def test_any_bytes_give_an_image_within_the_limits_or_a_reason(start, rest):
    found = images.checked(encoded(start + rest))
    assert found.startswith("it is") if isinstance(found, str) else 0 < found.side <= images.MAX_SIDE


@only("anthropic")
def test_what_the_provider_would_refuse_is_left_out_with_the_reason(provider):
    gateway = camera(
        {"type": "text", "text": "The porch"},
        image(png(8001)),
        image(png(padding=4_000_000)),
        image(b"<svg/>"),
        image(b"") | {"data": "é"},
        {"type": "audio", "data": encoded(b"a bark"), "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///log", "text": "Motion at nine"}},
        {"type": "resource", "resource": {"uri": "a:b", "mimeType": "image/png", "blob": encoded(png())}},
        {"type": "resource_link", "uri": "file:///clip", "name": "clip"},
    )
    exchange(chat := talk(gateway, provider), provider, "Look.", SNAP, "A porch.")
    [text] = results(chat)
    for part in ("The porch", "8000 pixels", "5 MB", "audio/wav", "Motion at nine", "file:///clip"):
        assert part in text
    assert text.count("not a PNG") == 2 and len(text) < 1000 and images_in(provider) == 1


@only("anthropic")
def test_a_failed_call_shows_no_image_and_structured_content_is_not_lost(provider):
    gateway = camera(image(png()), isError=True, structuredContent={"fault": "lens"})
    exchange(chat := talk(gateway, provider), provider, "Look.", SNAP, "Broken.")
    assert "lens" in results(chat)[0] and "the call failed" in results(chat)[0] and images_in(provider) == 0


@only("anthropic")
def test_other_data_with_a_content_list_is_shown_whole(provider):
    gateway = camera({"id": 1}, total=7, dialect=type("Adapter", (Dialect,), {})())
    exchange(chat := talk(gateway, provider), provider, "List.", SNAP, "Seven.")
    assert json.loads(results(chat)[0].splitlines()[0]) == {"content": [{"id": 1}], "total": 7}


@only("anthropic")
@pytest.mark.parametrize(
    ("raw", "each", "most"),
    [(png(), 60, 100), (png(2001), 12, 20), (png(padding=3_000_000), 3, 4)],
    ids="abc",
)
def test_a_history_full_of_images_takes_no_more_until_it_is_compacted(provider, raw, each, most):
    chat = talk(camera(*[image(raw)] * each), provider)
    exchange(chat, provider, "Watch.", SNAP, SNAP, "Quiet.")
    assert images_in(provider) == most and "no room" in results(chat)[1]
    exchange(chat, provider, "And now?", "Notes: it was quiet.", SNAP, "Still quiet.")
    assert images_in(provider) == each and "it was quiet" in provider.prompts()[-1]


@only("anthropic")
def test_a_withdrawn_permission_takes_the_images_away(provider):
    chat = talk(camera(image(png()), policy={"permissions": ["diary"]}), provider)
    exchange(chat, provider, "Look.", SNAP, "A porch.")
    assert images_in(provider) == 1
    chat.caller = Caller("acme", "ann")
    exchange(chat, provider, "Again?", "I cannot.")
    assert images_in(provider) == 0


@only("anthropic")
def test_a_result_that_the_provider_refuses_can_be_cut_down(provider):
    gateway = camera({"type": "text", "text": "x" * 50_000}, image(png()))
    with pytest.raises(anthropic.BadRequestError):
        exchange(chat := talk(gateway, provider), provider, "Look.", SNAP, Turn(status=400))
    chat.retract()
    with pytest.raises(ConfigError, match="none awaits"):
        chat.retract()
    for each in (chat, talk(gateway, provider)):
        exchange(each, provider, "Well?", "I saw nothing.")
        assert images_in(provider) == 0 and len(provider.prompts()[-1]) < 5000
        assert "the provider refused" in provider.prompts()[-1]
