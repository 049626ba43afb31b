import threading
import uuid
from contextlib import closing, suppress
from functools import partial

import psycopg2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshcall import Caller
from freshcall.core.errors import ConfigError
from freshcall.feeds import Changed
from freshcall.feeds.postgres import Postgres, stream
from freshcall.feeds.postgres.catalog import Catalog
from freshcall.feeds.postgres.pgoutput import Decoder
from freshcall.feeds.postgres.tables import as_tables
from tests.feeds.servers import PostgreSQL
from tests.feeds.support import Reads, until_in_sync
from tests.redis_servers import until

SCHEMA = """
    CREATE TABLE orders (id int PRIMARY KEY, status text, customer text, shop text, paid bool, total numeric);
    INSERT INTO orders VALUES (1, 'open', 'Zoë', 'acme', true, 5), (2, 'open', 'bob', 'acme', false, 5);
    CREATE TABLE grants (login text PRIMARY KEY, role text);
    CREATE TABLE loads (version int PRIMARY KEY, finished timestamp);
    CREATE TABLE unpublished (id int PRIMARY KEY);
    CREATE SCHEMA "Stock";
    CREATE TABLE "Stock".items (sku text PRIMARY KEY) PARTITION BY HASH (sku);
    CREATE TABLE "Stock".part PARTITION OF "Stock".items FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE PUBLICATION freshcall FOR TABLE orders, grants, loads, "Stock".items
        WITH (publish_via_partition_root);
"""
ORDERS = {"orders": "order:{id}"}


@pytest.fixture(scope="module")
def server():
    with PostgreSQL() as server:
        server.sql("CREATE ROLE plain LOGIN; CREATE ROLE follower LOGIN REPLICATION")
        yield server


@pytest.fixture
def database(server):
    server.sql(f"CREATE DATABASE {(name := 'shop_' + uuid.uuid4().hex)}")
    server.sql(SCHEMA, name)
    yield name
    server.sql(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def sql(server, database):
    return partial(server.sql, database=database)


@pytest.fixture
def follow(database, server, gateway, running):
    def follow(tables=ORDERS, user="postgres"):
        return running(gateway, Postgres(url=server.url(database, user), tables=tables))

    return follow


@pytest.fixture
def orders(process, sql):
    return Reads(process(), origin=lambda key: sql(f"SELECT status FROM orders WHERE id = {key}"))


def test_an_update_typed_in_psql_turns_the_next_read_into_a_miss(server, database, follow, orders):
    follow(user="follower")
    orders.warm(1, 2)
    server.psql("UPDATE orders SET status = 'shipped' WHERE id = 1", database)
    assert orders.until_miss(1).value == [("shipped",)]
    assert orders.is_hit(2)


@pytest.mark.parametrize(
    ("statement", "outdated"),
    [
        ("UPDATE orders SET id = 3 WHERE id = 1", {1, 3}),
        ("INSERT INTO orders (id) VALUES (3)", {3}),
        ("DELETE FROM orders WHERE id = 2", {2}),
        ("TRUNCATE orders", {1, 2, 3}),
        ("INSERT INTO orders (id) SELECT generate_series(10, 5000)", {1, 2, 3}),
        ("BEGIN; DELETE FROM orders; ROLLBACK", set()),
        ("INSERT INTO grants VALUES ('1', 'admin')", set()),
    ],
)
def test_each_kind_of_change(follow, sql, orders, statement, outdated):
    follow(ORDERS | {'"Stock"': {"items": "sku:{sku}"}})
    marker = Reads(orders.gateway, "sku")
    marker.warm("last")
    orders.warm(1, 2, 3)
    sql(statement)
    sql("""INSERT INTO "Stock".items VALUES ('last')""")
    marker.until_miss("last")
    assert {key for key in (1, 2, 3) if not orders.is_hit(key)} == outdated


def test_old_and_new_values_of_any_column_within_its_tenant(follow, sql, gateway):
    sql("ALTER TABLE orders REPLICA IDENTITY FULL")
    follow({"orders": {"tags": ["customer:{customer}", "paid:{paid}", "total:{total}"], "tenant": "shop"}})
    customers, paid, totals = (Reads(gateway, family) for family in ("customer", "paid", "total"))
    outsider = Caller("other", "cy")
    customers.warm("Zoë", "cy", "bob")
    customers.warm("cy", caller=outsider)
    paid.warm(True, False)
    totals.warm("5.00")
    sql("UPDATE orders SET customer = 'cy' WHERE id = 1")
    for reads, key in ((customers, "Zoë"), (customers, "cy"), (paid, True), (totals, "5.00")):
        reads.until_miss(key)
    assert [customers.is_hit("bob"), customers.is_hit("cy", outsider), paid.is_hit(False)] == [True] * 3


def test_a_domain_is_as_exact_as_its_base_type(follow, sql, gateway):
    sql("""
        CREATE DOMAIN price AS numeric(8, 2); CREATE DOMAIN flag AS bool; CREATE TYPE size AS ENUM ('s', 'm');
        CREATE TABLE offers (price price, flag flag, size size, sizes size[]);
        ALTER TABLE offers REPLICA IDENTITY FULL; ALTER PUBLICATION freshcall ADD TABLE offers
    """)
    named = {"price": 5, "flag": True, "size": "s", "sizes": "s"}
    follow({"offers": [f"{column}:{{{column}}}" for column in named]})
    reads = {column: Reads(gateway, column) for column in named}
    for column, key in [*named.items(), ("flag", False), ("size", "m")]:
        reads[column].warm(key)
    sql("INSERT INTO offers VALUES (5, true, 's', '{s, m}')")
    for column, key in named.items():
        reads[column].until_miss(key)
    assert [reads["flag"].is_hit(False), reads["size"].is_hit("m")] == [True, True]


def test_a_row_of_a_table_that_inherits_counts_as_its_parent_s(follow, sql, orders):
    sql("CREATE TABLE old (PRIMARY KEY (id)) INHERITS (orders); ALTER PUBLICATION freshcall ADD TABLE old")
    sql("INSERT INTO old VALUES (3, 'open')")
    follow()
    orders.warm(1, 3)
    sql("UPDATE orders SET status = 'shipped' WHERE id = 3")
    assert orders.until_miss(3).value == [("shipped",)]
    assert orders.is_hit(1)


def test_changes_that_are_not_in_the_stream_outdate_the_table_s_families(follow, sql, gateway):
    feeds, items = follow({'"Stock".items': "sku:{sku}"}), Reads(gateway, "sku")
    for statement in (
        "TRUNCATE part",
        "ALTER TABLE items ADD COLUMN price int DEFAULT 5",
        "ALTER TABLE items RENAME price TO cost",
        "ALTER TABLE items DETACH PARTITION part",
        "ALTER TABLE items ATTACH PARTITION part FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "ALTER PUBLICATION freshcall DROP TABLE items; ALTER PUBLICATION freshcall ADD TABLE items",
    ):
        items.warm("S1")
        sql(f'SET search_path = "Stock"; {statement}')
        items.until_miss("S1")
    assert feeds.statuses()[0].disconnects == 0


def test_routine_upkeep_is_no_change(server, database, sql):
    with closing(psycopg2.connect(server.url(database))) as connection:
        connection.autocommit = True
        catalog = Catalog(connection.cursor(), "freshcall", as_tables(ORDERS))
        for statement in ("UPDATE orders SET paid = true", "VACUUM ANALYZE orders", "TRUNCATE grants"):
            sql(statement)
        assert catalog.changes() == []


def test_a_grant_outdates_its_user_and_a_load_its_data_version(follow, sql, gateway):
    feeds = follow({"grants": {"user": "login"}, "loads": {"version": "version"}})
    reads, bob, analyst = (
        Reads(gateway, "report"),
        Caller("acme", "bob"),
        Caller("acme", "cy", data_version=7),
    )
    for caller in (bob, analyst):
        reads.warm("q1", caller=caller)
    sql("INSERT INTO grants VALUES ('bob', 'admin')")
    reads.until_miss("q1", bob)
    assert reads.is_hit("q1", analyst)
    sql("INSERT INTO loads VALUES (7, now())")
    reads.until_miss("q1", analyst)
    assert reads.is_hit("q1", bob)
    feeds.close()
    reads.until_held("q1")


def test_a_row_without_its_user_outdates_its_tenant_and_still_its_tags(follow, sql, gateway):
    sql("ALTER TABLE orders REPLICA IDENTITY FULL")
    follow({"orders": {"tags": "order:{id}", "user": "customer", "tenant": "shop"}})
    gateway.read(ttl=600, depends_on=["order:{key}"], share="public", name="track")(lambda key: key)
    reports, outsider = Reads(gateway, "report"), Caller("other", "cy")

    def track():
        return gateway.call("track", {"key": 3}, caller=outsider).status

    until(lambda: track() == "hit")
    reports.warm("q1")
    reports.warm("q1", caller=outsider)
    sql("INSERT INTO orders (id, shop) VALUES (3, 'acme')")
    reports.until_miss("q1")
    until(lambda: track() == "miss", 20)
    assert reports.is_hit("q1", outsider)


def test_a_commit_is_stamped_only_once_readers_can_see_it(server, database, follow, sql, orders, stack):
    """A commit that waits for a standby is in the log already, but not visible."""
    follow()
    orders.warm(1)
    stack.callback(sql, "SELECT pg_reload_conf()")
    stack.callback(sql, "ALTER SYSTEM RESET synchronous_standby_names")
    sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    sql("SELECT pg_reload_conf()")
    until(lambda: sql("SHOW synchronous_standby_names") == [("absent",)])

    def update():
        with suppress(psycopg2.Error):
            sql("SELECT pg_sleep(0.3); UPDATE orders SET status = 'shipped' WHERE id = 1")

    threading.Thread(target=update, daemon=True).start()
    [(waiting,)] = until(lambda: sql("SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
    until(lambda: sql("SELECT 1 FROM pg_stat_replication WHERE sent_lsn >= pg_current_wal_flush_lsn()"))
    assert [orders(1).value for _ in range(50)] == [[("open",)]] * 50
    sql(f"SELECT pg_cancel_backend({waiting})")
    until(lambda: orders(1).value == [("shipped",)], 20)


def test_a_restart_holds_the_tags_and_no_slot_is_left(server, follow, sql, orders):
    feeds = follow()
    orders.warm(1)
    server.restart()
    sql("UPDATE orders SET status = 'shipped' WHERE id = 1")
    until(lambda: feeds.statuses()[0].disconnects)
    until_in_sync(feeds)
    orders.warm(1)
    assert orders(1).value == [("shipped",)]
    assert sql("SELECT temporary FROM pg_replication_slots") == [(True,)]
    feeds.close()
    until(lambda: not sql("SELECT 1 FROM pg_replication_slots"))


def test_the_slot_keeps_up_with_changes_that_are_not_its_own(server, follow, sql):
    follow()
    with closing(psycopg2.connect(server.url())) as elsewhere, elsewhere:
        elsewhere.cursor().execute("CREATE TEMP TABLE t (); SELECT pg_logical_emit_message(true, 'x', 'y')")
    [(end,)] = sql("SELECT pg_current_wal_flush_lsn()::text")
    until(lambda: sql(f"SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn >= '{end}'"), 20)


def test_a_table_that_leaves_the_publication_is_noticed(follow, sql, orders):
    feeds = follow()
    orders.warm(1)
    sql("ALTER PUBLICATION freshcall DROP TABLE orders")
    orders.until_held(1)
    assert "ADD TABLE orders" in feeds.statuses()[0].problem


@pytest.mark.parametrize(
    ("setup", "tables"),
    [
        ("DROP PUBLICATION freshcall", ORDERS),
        ("ALTER PUBLICATION freshcall SET (publish = 'insert')", ORDERS),
        ("SELECT", {"unpublished": "thing:{id}"}),
        ("SELECT", {"orders": "customer:{customer}"}),
        ("ALTER TABLE orders DROP CONSTRAINT orders_pkey", ORDERS),
        ("CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (orders)", ORDERS),
        ('ALTER TABLE "Stock".part SET UNLOGGED', {'"Stock".items': "sku:{sku}"}),
        ('ALTER TABLE "Stock".part REPLICA IDENTITY NOTHING', {'"Stock".items': "sku:{sku}"}),
    ],
)
def test_the_fix_that_a_failed_start_names_works(follow, sql, setup, tables):
    sql(setup)
    with pytest.raises(ConfigError) as raised:
        follow(tables)
    sql(str(raised.value).partition(" run ")[2])
    assert follow(tables).statuses()[0].in_sync


@pytest.mark.parametrize("tag", ["note:{id}", "note:*"])
def test_following_the_advice_never_stops_the_application_s_updates(follow, sql, tag):
    sql("DROP PUBLICATION freshcall; CREATE TABLE notes (id int); INSERT INTO notes VALUES (1)")
    for _ in range(2):
        with pytest.raises(ConfigError) as raised:
            follow({"notes": tag})
        sql(str(raised.value).partition(" run ")[2])
        sql("UPDATE notes SET id = 2")
    assert follow({"notes": tag}).statuses()[0].in_sync


def test_other_mistakes_fail_at_start(follow, sql):
    sql("CREATE VIEW recent AS TABLE orders")
    for settings, advice in [
        ({"user": "plain"}, "ALTER ROLE plain REPLICATION"),
        ({"user": "nobody"}, "check the user"),
        ({"tables": {"order": "order:{id}"}}, "no such table"),
        ({"tables": {"recent": "order:{id}"}}, "not a plain table"),
        ({"tables": {"orders": "order:{idd}"}}, "did you mean 'id'"),
        ({"tables": {'"Stock".items': "sku:{sku}"}, "user": "follower"}, "GRANT it USAGE"),
    ]:
        with pytest.raises(ConfigError, match=advice):
            follow(**settings)
    sql("ALTER PUBLICATION freshcall SET TABLE orders WHERE (id > 1)")
    with pytest.raises(ConfigError, match="only in part"):
        follow()


def test_a_wrong_wal_level_fails_at_start_with_the_fix(gateway, running):
    with PostgreSQL("replica") as server, pytest.raises(ConfigError, match="SET wal_level = logical"):
        running(gateway, Postgres(url=server.url(), tables=ORDERS))


@given(st.sampled_from(b"IUD"), st.binary(max_size=40))
def test_a_damaged_row_is_never_ignored(kind, rest):
    decoder = Decoder({7: as_tables(ORDERS)["orders"]}, {23: False})
    assert decoder.read(b"R\0\0\0\7public\0orders\0d\0\1\1id\0\0\0\0\x17\xff\xff\xff\xff") == []
    assert decoder.read(b"I\0\0\0\7N\0\1t\0\0\0\x0242") == [Changed({"order:42"})]
    assert decoder.read(bytes([kind]) + b"\0\0\0\7" + rest)


@given(st.integers(10, 2**40), st.integers(-9, 9))
def test_visibility_survives_the_wrap_of_transaction_ids(end, offset):
    snapshot = f"{end - 5}:{end}:{end - 5},{end - 2}"
    assert stream.is_visible((end + offset) % 2**32, snapshot) == (offset < 0 and offset not in (-5, -2))
