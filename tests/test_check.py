import json
import sys
import time
import tomllib
from dataclasses import dataclass
from typing import TypedDict

import pydantic
import pytest

from freshcall import Gateway
from freshcall.checklist import findings_in, hints, shapes, store_rules, survey
from freshcall.gateway.config_file import parse_config
from tests.redis_servers import SECRET, Server, free_port
from tests.telemetry.support import Origin, counts, eventually, freshcall, user

DECIDED = {"ttl": 60, "empty_ttl": 0, "stale_if_error": 0, "mode": "shadow"}
READ = 'kind = "read"\nempty_ttl = 0\nstale_if_error = 0\nmode = "shadow"\n'
WRITE = '[tools.cancel]\nkind = "write"\n'

UPSTREAM = """
import json, sys
schema = {"type": "object", "properties": {"id": {"type": "string"}}}
card = {"type": "object", "properties": {"cardNumber": {}, "brand": {}}}
wallet = {"type": "object", "properties": {"cards": {"items": {"$ref": "#/$defs/c"}}}, "$defs": {"c": card}}
tools = [
    {"name": "get_wallet", "outputSchema": wallet},
    {"name": "inbox", "annotations": {"readOnlyHint": False}},
    {"name": "cleanup", "annotations": {"destructiveHint": True}},
    {"name": "ping\\x1b[2J", "annotations": {"readOnlyHint": True}},
]
for message in map(json.loads, sys.stdin):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    hello["serverInfo"] = {"name": "bank", "version": "1"}
    results = {"initialize": hello, "tools/list": {"tools": [t | {"inputSchema": schema} for t in tools]}}
    assert message["method"] != "tools/call"
    if "id" in message:
        result = results.get(message["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


@pytest.fixture(autouse=True)
def _no_folder_is_temporary(monkeypatch):
    monkeypatch.setattr(store_rules, "_TEMPORARY", ())


@pytest.fixture
def shop():
    with Gateway("shop", caller=user("ann")) as gateway:
        yield gateway


def judged(gateway):
    return findings_in(survey(gateway))


def found(gateway):
    return [f"{each.level} {each.rule} {each.subject}" for each in judged(gateway)]


def of_file(text, judge=found):
    with Gateway.from_config(parse_config(tomllib.loads(text))) as gateway:
        return judge(gateway)


def read(name, *lines, ttl="1m"):
    return f'[tools."{name}"]\n{READ}ttl = "{ttl}"\n' + "".join(f"{line}\n" for line in lines)


def test_a_sound_policy_has_no_finding():
    assert of_file(read("get_order", 'depends_on = ["order:{id}"]') + WRITE + 'changes = ["Order:{n}"]') == []


class TestKinds:
    def test_a_tool_without_a_kind(self, shop):
        shop.add(lambda: 1, "ping")
        assert found(shop) == ["error unclassified ping"]

    @pytest.mark.parametrize(
        "name",
        [
            "cancel_order",
            "sendEmail",
            "github_create_issue",
            "get_or_create_cart",
            "update_status",
            "book",
            "*",
        ],
    )
    def test_a_cached_tool_that_sounds_like_a_write(self, name):
        assert of_file(read(name)) == [f"error cached-write {name}"]
        assert of_file(read(name, ttl=0)) == []

    @pytest.mark.parametrize(
        "name", ["get_refund", "refund_status", "list_updates", "cancel_preview", "git_commit_log", "weather"]
    )
    def test_reads_with_such_words_pass(self, name):
        assert of_file(read(name)) == []

    def test_empty_results_and_outages_must_be_decided(self):
        fixes = [each.fix for each in of_file('[tools.a]\nkind = "read"\nttl = 5\nmode = "shadow"', judged)]
        assert [fix.split()[1] for fix in fixes] == ["empty_ttl;", "stale_if_error;"]


class Login(TypedDict):
    name: str
    access_token: str
    next_page_token: str


@dataclass
class Team:
    logins: list[Login] | None
    parent: "Team | None"


class Card(pydantic.BaseModel):
    cvv: str


class TestData:
    @pytest.mark.parametrize(
        ("rule", "expected"),
        [
            (read("my_orders", 'share = "public"'), ["error wide-sharing my_orders"]),
            (read("get_profile", 'share = "tenant"'), ["warning wide-sharing get_profile"]),
            (read("get_profile", ttl="61m"), ["warning long-ttl get_profile"]),
            (read("get_profile", ttl="1h"), []),
            (read("list_airports", 'share = "public"', ttl="7d"), []),
            (read("get_api_key"), ["error sensitive-field get_api_key"]),
            (read("get_api_key", "sensitive = true"), []),
        ],
    )
    def test_by_name(self, rule, expected):
        assert of_file(rule) == expected

    def test_arguments_and_the_stale_window_count(self, shop):
        shop.read(name="find", **DECIDED | {"stale_if_error": "1d"})(lambda email: 1)
        shop.read(name="sort", **DECIDED | {"share": "public"})(lambda sort_order: 1)
        assert found(shop) == ["warning long-ttl find"]

    @pytest.mark.parametrize(
        ("policy", "passes"),
        [
            ({}, False),
            ({"redact": ["name"]}, False),
            ({"keep": ["logins"]}, False),
            ({"redact": ["access_token"]}, True),
            ({"redact": ["logins.access_token"]}, True),
            ({"keep": ["logins.name"]}, True),
            ({"sensitive": True}, True),
        ],
    )
    def test_secret_fields_of_a_result(self, shop, policy, passes):
        @shop.read(**DECIDED, **policy)
        def get_team() -> Team: ...

        fixes = [each.fix.partition(",")[0] for each in judged(shop)]
        assert fixes == ([] if passes else ['Add redact = ["access_token"]'])

    def test_secrets_that_a_write_would_leave_in_the_ledger(self, shop):
        def pay(card: Card, api_key: str): ...

        shop.write(name="pay", inject=["api_key"])(pay)
        shop.write(name="pay_quietly", sensitive=True)(pay)
        ((subject, problem),) = [(each.subject, each.problem) for each in judged(shop)]
        assert subject == "pay" and problem.endswith("(cvv).")

    def test_a_recording_shows_fields_that_nothing_declares(self, shop, tmp_path):
        lookup = shop.read(name="lookup", **DECIDED)(lambda: [{"person": {"ssn": "078-05-1120"}}])
        assert found(shop) == []
        shop.observe(record=tmp_path / "calls.jsonl")
        lookup()
        assert found(shop) == ["error sensitive-field lookup"]

    @pytest.mark.parametrize(
        "name", ["has_password", "password_changed_at", "pageToken", "tokens", "secretary"]
    )
    def test_harmless_fields(self, name):
        assert not hints.looks_secret(name)

    def test_a_schema_of_endless_paths_is_read_in_bounded_work(self):
        fan_out = [{f"f{i}": {"$ref": f"#/$defs/{level + 1}"} for i in range(30)} for level in range(30)]
        definitions = {str(level): {"properties": fields} for level, fields in enumerate(fan_out)}
        shape = shapes.of_schema({"$defs": definitions, "$ref": "#/$defs/0"})
        assert 900 < len(list(shapes.paths(shape))) < 25_000


class TestTags:
    ORDER = read("get", 'depends_on = ["order:{id}"]')

    @pytest.mark.parametrize(
        ("rest", "expected"),
        [
            ("", ["warning unstamped-tag get"]),
            (WRITE, []),
            (WRITE + "changes = []", ["warning unstamped-tag get"]),
            (WRITE + 'changes = ["order:*"]', []),
            (WRITE + 'changes = ["*"]', []),
            (WRITE + 'changes = ["order:{id}", "sku:{id}"]', ["warning unused-tag cancel"]),
            (WRITE + 'changes = ["orders:{id}"]', ["error unstamped-tag get", "warning unused-tag cancel"]),
            ('[upstreams.other.tools.cancel]\nkind = "write"', ["warning unstamped-tag get"]),
        ],
    )
    def test_writes(self, rest, expected):
        assert of_file(self.ORDER + rest) == expected

    @pytest.mark.parametrize(
        ("tags", "expected"),
        [
            ("", []),
            ('tags = ["order:*"]', []),
            ('tags = ["sku:*"]', ["warning unstamped-tag get", "warning unused-tag feeds.bus"]),
        ],
    )
    def test_feeds(self, tags, expected):
        feed = f'[feeds.bus]\nkind = "redis"\nurl = "redis://127.0.0.1:{free_port()}"\nchannel = "changes"\n'
        assert of_file(self.ORDER + feed + tags) == expected


class TestStore:
    def test_memory(self):
        assert of_file('store = "memory://"') == ["warning store store"]
        assert of_file('store = "memory://"\n' + WRITE) == ["error store store"]

    def test_a_ledger_in_a_temporary_folder(self, tmp_path, monkeypatch):
        monkeypatch.setattr(store_rules, "_TEMPORARY", [tmp_path])
        assert of_file(f'store = "sqlite:///{tmp_path}/state.db"\n{WRITE}') == ["warning store store"]

    @pytest.mark.parametrize(
        ("options", "fix"),
        [
            ([], None),
            (["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"], "Set maxmemory-policy"),
            (["--appendonly", "no"], "Set appendonly"),
        ],
    )
    def test_redis(self, options, fix):
        with Server(*options) as server:
            config = f'store = "{server.url}?timeout=10"\nsecret = "{SECRET}"\n{WRITE}'
            findings = of_file(config, judged)
        assert [(each.level, each.fix[: len(fix)]) for each in findings] == [("error", fix)] * bool(fix)
        (finding,) = of_file(config, judged)
        assert finding.problem.startswith("It cannot be reached")


class TestTrials:
    @staticmethod
    def trial(gateway, origin, **policy):
        return origin.read_on(gateway, **DECIDED | {"depends_on": None} | policy)

    @pytest.mark.parametrize("earlier", [{"mode": "shadow"}, {"mode": "on", "rollout": 1e-9}])
    def test_on_for_everyone_needs_an_earlier_trial(self, shop, earlier):
        self.trial(shop, Origin(), mode="on")
        assert found(shop) == ["warning untried get_order"]
        get_order = self.trial(shop, Origin(), **earlier)
        assert found(shop) == []
        get_order("A1"), get_order("A1")
        self.trial(shop, Origin(), mode="on")
        assert found(shop) == []

    def test_wrong_hits_in_shadow_mode_stand_against_switching_on(self, shop):
        get_order = self.trial(shop, Origin(time.perf_counter_ns))
        get_order("A1"), get_order("A1")
        (finding,) = judged(shop)
        assert (finding.rule, finding.level, finding.problem[:6]) == ("wrong-hits", "warning", "1 of 1")
        self.trial(shop, Origin(), mode="on")
        assert found(shop) == ["error wrong-hits get_order"]

    def test_a_tool_that_verify_has_put_back(self, shop):
        get_order = self.trial(shop, Origin(time.perf_counter_ns), mode="on", verify=1)
        eventually(lambda: get_order("A1") and counts(shop).get("verified", 0) >= 3)
        assert found(shop) == ["error wrong-hits get_order"]


class TestCommand:
    @pytest.fixture
    def check(self, tmp_path):
        (tmp_path / "bank.py").write_text(UPSTREAM)

        def run(config, *options):
            (tmp_path / "freshcall.toml").write_text(config)
            return freshcall("check", *options, cwd=tmp_path)

        return run

    BANK = f"[upstreams.bank]\ncommand = {json.dumps([sys.executable, 'bank.py'])}\n"
    RULES = "".join(map(read, ["get_wallet", "inbox", "cleanup"])).replace("[tools", "[upstreams.bank.tools")

    def test_judges_an_upstreams_own_list_of_tools(self, check):
        ran = check(self.BANK + self.RULES, "--json")
        assert ran.returncode == 1
        assert [(each["rule"], each["subject"]) for each in json.loads(ran.stdout)["findings"]] == [
            ("unclassified", "ping\x1b[2J"),
            ("cached-write", "cleanup"),
            ("cached-write", "inbox"),
            ("sensitive-field", "get_wallet"),
        ]

    def test_prints_a_fix_for_each_and_lets_findings_be_allowed(self, check):
        ran = check(self.BANK + self.RULES, "--allow", "cached-write:in*", "--allow", "sensitive-field")
        assert "error [unclassified] ping\\x1b[2J\n" in ran.stdout
        assert "error [cached-write] cleanup\n" in ran.stdout
        assert ran.stdout.count("  Fix: ") == 2
        assert ran.stdout.endswith("Failed (tools: 4, errors: 2, warnings: 0, allowed: 2).\n")

    def test_an_upstream_that_will_not_start_fails_unless_offline(self, check):
        config = '[upstreams.bank]\ncommand = ["./missing"]\n' + self.RULES
        ran = check(config)
        assert (ran.returncode, ran.stdout.splitlines()[0]) == (1, "error [upstream] bank")
        assert check(config, "--offline").stdout == "Passed (tools: 3, errors: 0, warnings: 0).\n"

    @pytest.mark.parametrize(
        ("config", "options", "code"),
        [
            (TestTags.ORDER, [], 0),
            (TestTags.ORDER, ["--strict"], 1),
            (TestTags.ORDER, ["--strict", "--allow", "unstamped-tag"], 0),
            (TestTags.ORDER, ["--allow", "unstamped"], 2),
            (read("get", ttl="soon"), [], 2),
            (BANK + '[upstreams.bank.tools.inbox]\nkind = "write"\nchanges = ["a:{nope}"]', [], 2),
        ],
    )
    def test_exit_codes(self, check, config, options, code):
        assert check(config, *options).returncode == code

    def test_decorated_functions(self, check, tmp_path):
        (tmp_path / "tools.py").write_text(
            'import freshcall\ngateway = freshcall.Gateway("shop")\n'
            "@gateway.read(ttl=5)\ndef delete_order(order_id): ..."
        )
        assert "error [cached-write] delete_order" in check("", "--app", "tools:gateway").stdout
        assert "pass --app" in check("").stdout
