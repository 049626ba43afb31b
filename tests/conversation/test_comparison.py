"""The agents of `benchmarks.prompt_cache`, against the loopback provider instead of a real cache."""

import pytest

from benchmarks import prompt_cache, prompt_cache_story
from tests.conversation.home import assert_append_only, only

pytestmark = only("openai")


@pytest.mark.parametrize("name", prompt_cache.AGENTS)
def test_only_the_agents_that_append_keep_their_prefix_and_act_safely(provider, name):
    def ask(**request):
        provider.will("Fine.")
        return provider.create(**request | {"model": "local"}).to_dict()

    prompt_cache.AGENTS[name](home := prompt_cache_story.Home(), 5, ask)
    if name.startswith("Append"):
        assert_append_only(provider.prompts())
    assert home.outdated_actions == home.repeated_writes == name.startswith("Rewrite")
