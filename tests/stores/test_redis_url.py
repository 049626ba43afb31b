"""Redis URLs as people type them."""

from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import Gateway
from freshcall.core.errors import ConfigError
from freshcall.stores.redis import wire
from freshcall.stores.redis.url import parse


@pytest.mark.parametrize(
    ("url", "kind", "addresses", "db", "uses_tls"),
    [
        ("redis://", "", [("localhost", 6379)], None, False),
        (" REDIS://cache/ \n", "", [("cache", 6379)], None, False),
        ("valkeys://[::1]:7000/3", "", [("::1", 7000)], 3, True),
        ("redis://cache?db=2", "", [("cache", 6379)], 2, False),
        ("rediss+cluster://a:1, b", "cluster", [("a", 1), ("b", 6379)], None, True),
        ("redis+sentinel://:pw@a,b:2/main/4", "sentinel", [("a", 26379), ("b", 2)], 4, False),
    ],
)
def test_what_a_url_says(url, kind, addresses, db, uses_tls):
    target = parse(url)
    assert (target.kind, target.addresses, target.login["db"]) == (kind, addresses, db)
    assert (target.tls is not None) == uses_tls


def test_options():
    target = parse("redis+sentinel://a/main?timeout=500ms&replicas=1&durable=True&sentinel_password=a+b%26")
    assert (target.service, target.timeout, target.replicas, target.durable) == ("main", 0.5, 1, True)
    assert target.sentinel_login["password"] == "a+b&"


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_login_can_be_written(user, password):
    login = parse(f"redis://{quote(user, safe='')}:{quote(password, safe='')}@cache").login
    assert (login["username"], login["password"]) == (user, password)


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("redis+sentinal://:hunter2@a/main", "did you mean 'redis+sentinel'"),
        ("redis+sentinel://:hunter2@a", "name the primary"),
        ("redis://:hunter2/x@a", "%2F"),
        ("redis://:hunter2?x@a", "%3F"),
        ("redis://:x#hunter2@a", "%23"),
        ("redis://:[hunter2@a", "%5B"),
        ("redis://user:hunter2", "bad host or port"),
        ("redis://:hunter2@a:99999", "bad host or port"),
        ("redis://:hunter2@a,b", "several hosts need"),
        ("redis://:hunter2@a/zero", "database number"),
        ("redis://a?pasword=hunter2", "did you mean 'password'"),
        ("redis://:hunter2@a?timeout=soon", "not a duration"),
        ("redis://:hunter2@a?timeout=0", "longer than 0"),
        ("redis://:hunter2@a?replicas=-1", "not a whole number"),
        ("redis://:hunter2@a?ssl_cert_reqs=none", "needs TLS"),
        ("rediss://:hunter2@a?ssl_ca_certs=missing.pem", "no file 'missing.pem'"),
    ],
)
def test_a_mistake_names_its_fix_and_never_the_password(url, advice):
    with pytest.raises(ConfigError) as raised:
        Gateway("shop", url, secret="any")
    assert advice in str(raised.value)
    assert "hunter2" not in str(raised.value)
    assert raised.value.__context__ is None or raised.value.__suppress_context__


@given(st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_times_sort_as_text(one, other):
    assert (wire.sortable(one) < wire.sortable(other)) == (one < other)
