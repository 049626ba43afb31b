import re
import tomllib

import pytest

from freshcall.gateway.config_file import parse_config
from freshcall.simulate.suggest import suggest
from tests.simulate import worlds
from tests.simulate.worlds import START, Library, Step, Talk


@pytest.fixture
def suggested(log_of):
    def policy(steps, timed=False, declared=None):
        talks = steps if isinstance(steps[0], Talk) else [Talk("t", "ann", steps)]
        config = declared and parse_config({"tools": declared})
        return suggest(list(log_of(worlds.chat(talks, timed))), config)

    return policy


def tools(text):
    return tomllib.loads(text)["tools"]


def get(id, result="same", at=0):
    return Step("get_item", {"item_id": f"item{id}"}, result, START + at)


@pytest.mark.parametrize("seed", range(8))
def test_a_policy_from_one_half_holds_on_the_other(suggested, replay, seed):
    talks = Library(seed).talks(300)
    text = suggested(talks[:150])
    assert {name for name, rule in tools(text).items() if rule["kind"] == "read"} == Library.READS
    report = replay(worlds.chat(talks[150:]), text)
    assert report.wrong_hits == 0
    assert report.hits >= 0.8 * report.oracle_hits > 0


def test_what_is_suggested_for_the_library(suggested):
    text = suggested(Library(0).talks(200))
    rules = tools(text)
    assert rules["get_book"]["depends_on"] == ["book:{book_id}"]
    assert rules["list_loans"]["depends_on"] == ["loans_by_user:{caller.user}"]
    assert rules["search_catalog"]["depends_on"] == rules["log_remark"]["changes"] == []
    assert rules["borrow_book"]["changes"] == ["book:{result.book_id}", "loans_by_user:{caller.user}"]
    assert rules["borrow_book"]["classify"]["rejected"] == "^Error:"
    assert re.search(rules["borrow_book"]["classify"]["unavailable"], "Error: the request timed out")
    assert {rules[name]["mode"] for name in Library.READS} == {"shadow"}
    assert len(re.findall(r"^\[tools.*\n# .*(?:\n# .*)*Calls:", text, re.MULTILINE)) == len(rules)
    assert "member" not in text


@pytest.mark.parametrize("name", ["pay", "get_or_create_item", "check_in", "getNextTicket", "t1"])
def test_equal_results_do_not_make_a_read(suggested, name):
    assert tools(suggested([Step(name, {"id": 1}, {"id": 1})] * 30))[name] == {"kind": "write"}


def test_a_name_does_not_make_a_read(suggested):
    assert tools(suggested([get(number) for number in range(30)]))["get_item"]["kind"] == "write"


def test_the_users_own_kinds_stand(suggested):
    declared = {"t1": {"kind": "read", "ttl": 1}, "get_item": {"kind": "write"}}
    rules = tools(suggested([Step("t1", {}, "x"), get(1)] * 9, declared=declared))
    assert (rules["t1"]["kind"], rules["get_item"]["kind"]) == ("read", "write")


def test_a_read_that_marks_messages_as_seen_is_a_write(suggested):
    steps = []
    for left in range(9, 0, -1):
        steps += [Step("count_unread", {}, str(left))] * 2 + [Step("read_message", {"id": left}, "Hi")] * 2
    rules = tools(suggested(steps))
    assert (rules["read_message"]["kind"], rules["count_unread"]["kind"]) == ("write", "read")
    assert rules["read_message"]["changes"] == rules["count_unread"]["depends_on"] == ["unread:*"]


@pytest.mark.parametrize(("repeats", "changes"), [(4, ["item:*"]), (5, [])])
def test_a_write_narrows_only_on_enough_evidence(suggested, repeats, changes):
    reads = [get(number) for number in range(repeats)]
    assert tools(suggested([*reads, Step("notify", {}, "sent"), *reads]))["notify"]["changes"] == changes


def test_a_shared_identifier_is_kept_though_no_change_was_seen(suggested):
    reads = [get(number) for number in range(9)]
    rules = tools(suggested([*reads, Step("tweak", {"item_id": "item3"}, "ok"), *reads]))
    assert rules["tweak"]["changes"] == ["item:{item_id}"]


@pytest.mark.parametrize(("write", "changes"), [("edit_item", ["item:{item_id}"]), ("notify", [])])
def test_repeats_clear_a_shared_identifier_unless_the_names_share_a_noun_too(suggested, write, changes):
    reads = [get(number) for number in range(3)]
    steps = [*reads, Step(write, {"item_id": "item1"}, "ok")] * 12
    assert tools(suggested(steps))[write]["changes"] == changes


def test_both_ends_of_a_transfer_are_tagged(suggested):
    balances, steps = dict.fromkeys(range(6), 0), []
    for turn in range(12):
        source, target = turn % 6, (turn + 2) % 6
        balances[source] -= turn + 1
        balances[target] += turn + 1
        steps.append(Step("transfer", {"from": f"item{source}", "to": f"item{target}"}, "ok"))
        steps += [get(id, str(balance)) for id, balance in balances.items()]
    assert tools(suggested(steps))["transfer"]["changes"] == ["item:{from}", "item:{to}"]


def test_an_error_after_which_data_changed_is_no_rejection(suggested, replay):
    steps = []
    for turn in range(9):
        steps += [get(1, str(turn)), get(2), Step("tweak", {"item_id": "item1"}, "Failed half way")]
        steps += [get(1, str(turn + 1)), Step("tweak", {"item_id": "item3"}, "ok")]
    text = suggested(steps)
    assert list(tools(text)["tweak"]["classify"]) == ["failed"]
    report = replay(worlds.chat([Talk("t", "ann", steps)]), text)
    assert report.wrong_hits == 0 < report.hits


def test_a_reads_errors_are_not_reused(suggested, replay):
    steps = [get(1), get(2, {"ok": False}), get(2, {"ok": False})] * 4
    assert replay(worlds.chat([Talk("t", "ann", steps)]), suggested(steps)).hits == 3


def test_data_that_changes_by_itself_gets_a_ttl_only_where_there_are_times(suggested):
    steps = [get(1, f"price {burst}", 50 * burst + at) for burst in range(6) for at in (0, 1, 2)]
    assert tools(suggested(steps, timed=True))["get_item"]["ttl"] == "15s"
    assert tools(suggested(steps))["get_item"]["kind"] == "write"


def test_a_ttl_is_no_longer_than_the_repeats_need(suggested):
    steps = [get(id, at=100 * id + at) for id in range(9) for at in (0, 10, 20)]
    assert tools(suggested(steps, timed=True))["get_item"]["ttl"] == "30s"


def test_a_world_that_was_reset_is_pointed_out(suggested):
    talks = [Talk(f"t{number}", "ann", [get(1, str(number))] * 2) for number in range(5)]
    assert "--per-conversation" in suggested(talks)


@pytest.mark.parametrize(
    "name", ['get "x"\n[tools.other]\nkind = "read"', "get_*", "get.${HOME}", "get\x7f😀"]
)
def test_a_tools_name_stays_a_name(suggested, name):
    config = parse_config(tomllib.loads(suggested([Step(name, {}, "x"), Step("pay", {}, "ok")] * 9)))
    assert len(config.tools) == 2
    assert config.rule_for(name).policy.mode == "shadow"
    assert config.rule_for("get_other") is None
