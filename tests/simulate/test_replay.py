import pytest

from freshcall.simulate.blame import difference
from freshcall.simulate.report import Score
from tests.simulate import worlds
from tests.simulate.worlds import START, Step, Talk

READ = '[tools.get]\nkind = "read"\nttl = 30\ndepends_on = ["item:{id}"]\n'
PUT = '[tools.put]\nkind = "write"\nchanges = ["item:{id}"]\n'


def get(result, id="A1", at=0):
    return Step("get", {"id": id}, result, START + at)


def put(id="A1", result="done", at=0):
    return Step("put", {"id": id}, result, START + at)


def untimed(*steps):
    return worlds.chat([Talk(f"t{n}", "ann", [step]) for n, step in enumerate(steps)])


def timed(*steps):
    return worlds.recording([Talk("t", "ann", steps)])


def test_the_policy_beside_the_three_references(replay):
    steps = get("a"), get("a"), put("B2"), get("a"), put(), get("b"), get("b"), put()
    report = replay(untimed(*steps), READ + PUT)
    assert (report.calls, report.hits, report.wrong_hits, report.oracle_hits) == (8, 3, 0, 3)
    assert report.references.cache_everything == Score(5, 2)
    assert report.references.flush_on_write == Score(2, 0)
    assert (report.tools["get"].hits, report.tools["put"].hits) == (3, 0)


def test_a_wrong_hit_blames_the_write_that_named_it_and_succeeded(replay):
    steps = get({"n": 1}), put(), put("A11"), put(result="Error: no"), get({"n": 2}), get({"n": 2})
    report = replay(untimed(*steps), READ + PUT.replace("item:", "other:"))
    (example,) = report.examples
    assert report.wrong_hits == 2
    assert example.difference == "n: reused 1, recorded 2"
    assert [place[-2:] for place in (example.last_right_at, example.write.place, example.place)] == [
        ":1",
        ":2",
        ":5",
    ]
    assert (example.write.tool, example.write.shares) == ("put", ["A1"])


def test_of_several_writes_the_one_that_brought_the_new_value_is_blamed(replay):
    steps = get(["x"]), put(result={"added": "y"}), put(result={"touched": "x"}), get(["x", "y"])
    assert (
        replay(untimed(*steps), READ + PUT.replace("item:", "other:")).examples[0].write.place.endswith(":2")
    )


@pytest.mark.parametrize(("outcome", "wrong"), [("rate_limited", 0), ("timeout", 0), ("denied", 1)])
def test_a_hit_is_not_wrong_for_an_outage_of_the_origin(replay, outcome, wrong):
    records = timed(get("a"), get(None, at=1), get("a", at=2))
    records[1] |= {"outcome": outcome, "error": "HttpError"}
    report = replay(records, READ)
    assert (report.hits, report.wrong_hits, report.references.flush_on_write.wrong_hits) == (2, wrong, wrong)


def test_evictions_are_noted(replay):
    report = replay(untimed(*(get("a", id) for id in range(50))), f'limits.memory = "20KB"\n{READ}')
    assert any("did not fit in limits.memory" in note for note in report.notes)


def test_a_wrong_hit_with_no_write_between_blames_none(replay):
    assert replay(untimed(put(), get("a"), get("b")), READ + PUT).examples[0].write is None


def test_results_compare_by_content_and_after_redaction(replay):
    steps = get('{"a": 1, "b": 2, "at": 1}'), get('{"b":2,"a":1,"at":2}'), get('{"a": true, "b": 2}')
    report = replay(untimed(*steps), READ + 'redact = ["at"]')
    assert (report.hits, report.wrong_hits) == (2, 1)


def test_entries_expire_on_the_logs_clock(replay):
    report = replay(timed(get("a"), get("a", at=29), get("a", at=31), get("a", at=60)), READ + "cost = 0.5")
    assert (report.hits, report.seconds_saved, report.dollars_saved, report.has_times) == (2, 0.5, 1.0, True)


def test_without_times_nothing_expires_and_the_report_says_so(replay):
    report = replay(untimed(get("a"), *[put("B2")] * 200, get("a")), READ.replace("30", '"1ms"') + PUT)
    assert (report.hits, report.seconds_saved) == (1, None)
    assert "The log has no times, so it was replayed without expiry." in report.notes


def test_an_unknown_outcome_holds_for_a_while_but_not_for_ever(replay):
    policy = READ + PUT + 'classify = { timeout = "slow" }'
    steps = [put(result="slow"), *(get("a", at=at) for at in (1, 2, 70, 71))]
    assert replay(timed(*steps), policy).hits == 1
    assert replay(untimed(*steps), policy).hits == 3


@pytest.mark.parametrize(("share", "hits", "wrong"), [("user", 0, 0), ("tenant", 1, 1)])
def test_sharing_too_widely_shows_as_wrong_hits(replay, share, hits, wrong):
    talks = [Talk(user, user, [get(f"{user}'s")]) for user in ("ann", "bob")]
    report = replay(worlds.chat(talks), f'{READ}share = "{share}"')
    assert (report.hits, report.wrong_hits) == (hits, wrong)


@pytest.mark.parametrize(
    ("setting", "hits"), [('mode = "shadow"', 1), ("rollout = 0", 1), ('mode = "off"', 0)]
)
def test_a_trial_is_scored_as_if_it_were_on(replay, monkeypatch, setting, hits):
    monkeypatch.setenv("FRESHCALL_MODE", "off")
    assert replay(untimed(get("a"), get("a")), READ + setting).hits == hits


def test_a_write_that_ran_is_never_refused_and_no_store_is_opened(replay, tmp_path):
    guards = 'approve = true\nreceipt_from = "get"\npermissions = ["admin"]\ntimeout = 1\n'
    policy = f'store = "sqlite:///{tmp_path}/real.db"\n{READ}{PUT}{guards}'
    report = replay(untimed(get("a"), get("a"), put(), get("b")), policy)
    assert (report.hits, report.wrong_hits) == (1, 0)
    assert not (tmp_path / "real.db").exists()


def test_errors_are_not_reused(replay):
    records = worlds.anthropic([Talk("t", "ann", [get("Error, sorry"), get("Error, sorry")])])
    assert replay(records, READ).hits == 0


def test_an_undeclared_tool_outdates_reads_and_is_named(replay):
    report = replay(untimed(get("a"), put("B2"), get("a")), READ)
    assert report.hits == 0
    assert "Without a policy, these outdate every read: put." in report.notes


def test_without_a_policy_the_references_still_show_the_gain(replay):
    report = replay(untimed(get("a"), get("a"), put(), put()))
    assert (report.hits, report.oracle_hits, report.references.cache_everything.hits) == (0, 1, 2)


def test_rules_under_a_prefixed_upstream_apply(replay):
    policy = '[upstreams.other]\n[upstreams.shop]\nprefix = "shop_"\ntimeout = 1\n' + READ.replace(
        "[tools", "[upstreams.shop.tools"
    )
    read, write = get("a")._replace(tool="shop_get"), put()._replace(tool="shop_put")
    assert replay(untimed(read, read, put(), read, write, read), policy).hits == 2


def test_per_conversation_nothing_carries_over(replay):
    talks = [Talk(name, "ann", [get(name), get(name)]) for name in "ab"]
    report = replay(worlds.chat(talks), READ + 'share = "public"', per_conversation=True)
    assert (report.hits, report.wrong_hits, report.oracle_hits) == (2, 0, 2)


def test_a_recorded_hit_is_no_evidence_of_a_wrong_one(replay):
    first, second = timed(get("a"), get("b"))
    report = replay([first, second | {"status": "hit"}], READ)
    assert (report.hits, report.wrong_hits) == (1, 0)


@pytest.mark.parametrize(
    ("reused", "recorded", "told"),
    [
        ({"a": [1]}, {"a": [1, {"b": 2}]}, 'a[1]: reused nothing, recorded {"b": 2}'),
        ({"a": None}, {}, "a: reused null, recorded nothing"),
        ("x" * 99 + "a", "x" * 99 + "b", f'the result: reused ...{"x" * 30}a", recorded ...{"x" * 30}b"'),
    ],
)
def test_a_difference_is_told_where_it_starts(reused, recorded, told):
    assert difference(reused, recorded) == told
