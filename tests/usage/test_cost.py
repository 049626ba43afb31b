from datetime import UTC, datetime

import pytest
from anthropic.types import Usage
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types import CompletionUsage

from freshcall.core.errors import ConfigError
from freshcall.usage import Price, cost, load_prices, read_tokens

NOON = datetime(2026, 12, 15, 12, tzinfo=UTC)
SONNET = "claude-sonnet-4-6"  # $3 in, $15 out, $0.30 to read, $3.75 or $6 to write


def micro(provider, model, usage, at=NOON, **options):
    return pytest.approx(cost(provider, model, usage, at=at, **options) * 1e6)


def test_anthropic_input_is_the_sum_of_three_fields():
    usage = Usage(
        input_tokens=100,
        cache_read_input_tokens=1000,
        cache_creation_input_tokens=300,
        cache_creation={"ephemeral_5m_input_tokens": 200, "ephemeral_1h_input_tokens": 100},
        output_tokens=10,
    )
    assert read_tokens(SONNET, usage)[0].prompt == 1400
    assert micro("anthropic", SONNET, usage) == 300 + 300 + 750 + 600 + 150
    assert cost("anthropic", SONNET, usage) == cost("anthropic", SONNET, {"usage": usage.model_dump()})


def test_cache_fields_may_be_none():
    assert micro("anthropic", SONNET, Usage(input_tokens=100, output_tokens=10)) == 450


def test_anthropic_compaction_and_advisor_are_billed_on_top():
    step = {"input_tokens": 100, "output_tokens": 10}
    steps = [
        {"type": "compaction"},
        {"type": "message"},
        {"type": "advisor_message", "model": "claude-opus-4-6"},
    ]
    assert micro("anthropic", SONNET, step | {"iterations": [step | s for s in steps]}) == 450 + 450 + 750


def test_anthropic_batches_and_searches():
    assert micro("anthropic", SONNET, {"input_tokens": 100, "service_tier": "batch"}) == 150
    assert (
        micro("anthropic", SONNET, {"input_tokens": 0, "server_tool_use": {"web_search_requests": 2}})
        == 20_000
    )


def test_openai_total_includes_the_cached_tokens():
    chat = CompletionUsage(
        prompt_tokens=1000,
        completion_tokens=10,
        total_tokens=1010,
        prompt_tokens_details={"cached_tokens": 800},
    )
    responses = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 800}, "output_tokens": 10}
    assert micro("openai", "gpt-4o", chat) == 200 * 2.5 + 800 * 1.25 + 100
    assert cost("openai", "gpt-4o", responses) == cost("openai-responses", "gpt-4o", chat)


def test_openai_writes_cost_extra_only_on_models_that_charge_for_them():
    plain = {"prompt_tokens": 1000}
    written = plain | {"prompt_tokens_details": {"cache_write_tokens": 1000}}
    assert cost("openai", "gpt-5.5", written) == cost("openai", "gpt-5.5", plain)
    assert cost("openai", "gpt-5.6-sol", written) == pytest.approx(
        1.25 * cost("openai", "gpt-5.6-sol", plain)
    )


def test_a_twelve_hour_write_has_an_unknown_cost_until_it_is_given_a_price():
    details = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 1000}}
    usage = {"input_tokens": 1000, "input_tokens_details": details}
    assert cost("openai", "gpt-5.6-sol", usage) is None
    assert micro("openai", "gpt-5.6-sol", usage, prices={"gpt-5.6-sol": {"cache_write_long": 8}}) == 8000


def test_deepseek_has_hits_and_misses_and_prices_by_the_hour():
    usage = {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 900, "prompt_cache_miss_tokens": 100}
    assert micro("deepseek", "deepseek-v4-flash", usage) == 900 * 0.003 + 100 * 0.15
    assert micro("deepseek", "deepseek-v4-flash", usage, at=NOON.replace(hour=7)) == 900 * 0.006 + 100 * 0.3


@pytest.mark.parametrize(("provider", "model"), [("openai", "my-model"), ("my-server", "my-model")])
def test_an_unknown_model_has_an_unknown_cost_until_it_is_given_a_price(provider, model):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 50}}
    assert cost(provider, model, usage) is None
    assert cost(provider, model, usage, prices={model: Price(input=1)}) is None
    assert micro(provider, model, usage, prices={model: Price(input=1, output=2)}) == 120
    assert micro(provider, model, usage, prices={model: Price(input=1, output=2, cache_read=0)}) == 70


def test_missing_usage_is_unknown_not_free():
    assert cost("openai", "gpt-4o", None) is None
    assert cost("openai", "gpt-4o", {"choices": [], "usage": None}) is None


def test_an_override_covers_dated_snapshots_and_leaves_the_listed_prices_alone():
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    assert micro("openai", "gpt-4o-2024-11-20", usage, prices={"gpt-4o": {"input": 1}}) == 200
    assert micro("openai", "gpt-4o-2024-11-20", usage) == 350


@pytest.mark.parametrize(
    "usage",
    [
        {},
        "12",
        {"input_tokens": -1},
        {"prompt_tokens": "many"},
        {"prompt_tokens": 1, "prompt_cache_hit_tokens": 2},
    ],
)
def test_nonsense_is_an_error(usage):
    with pytest.raises(ConfigError, match="tokens"):
        cost("openai", "gpt-4o", usage)


@pytest.mark.parametrize(
    "text", ["[m]\ninptu = 1", "[m]\ninput = -1", "[m]\ninput = nan", "[gpt-5.6]\ninput = 1", "["]
)
def test_a_wrong_price_file_names_itself(tmp_path, text):
    (tmp_path / "prices.toml").write_text(text)
    with pytest.raises(ConfigError, match=r"prices\.toml"):
        load_prices(tmp_path / "prices.toml")


@settings(derandomize=True, deadline=None)
@given(*[st.integers(0, 300_000)] * 4, st.sampled_from([SONNET, "claude-sonnet-4-5", "claude-haiku-4-5"]))
def test_agrees_with_genai_prices_where_that_has_no_gap(plain, read, written, output, model):
    from genai_prices import extract_usage

    usage = {"input_tokens": plain, "output_tokens": output}
    usage |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    listed = extract_usage({"model": model, "usage": usage}, provider_id="anthropic").calc_price()
    assert cost("anthropic", model, usage) == float(listed.total_price)
