import base64
import hmac
import json
import time

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from jwt.algorithms import ECAlgorithm
from starlette.responses import JSONResponse

from freshcall.core.errors import ConfigError
from freshcall.server import App, authentication, key_set
from tests.server.serving import JWT, api_key, bearer, eventually, mcp_request, on_thread, token
from tests.server.shop import served, shop

NAMES = {name: JWT[name] for name in ("issuer", "audience")}
WEAK = rsa.generate_private_key(65537, 1024)


def whoami(http, headers):
    response = http.post("/v1/tools/whoami", headers=headers)
    return response.json()["value"] if response.status_code == 200 else response.status_code


def public_pem(key):
    forms = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(*forms)


def test_only_a_token_for_this_server_is_accepted(http):
    assert whoami(http, bearer())["user"] == "ann"
    refused = [
        {},
        {"Authorization": "Basic YW5uOg=="},
        {"Authorization": "Bearer a.b.c"},
        {"Authorization": "Bearer " + "a" * 20_000},
        bearer(key="x" * 64),
        bearer(key=None, algorithm="none"),
        bearer(exp=int(time.time()) - 1),
        bearer(nbf=int(time.time()) + 600),
        bearer(aud="https://other.example"),
        *(bearer(iss=issuer) for issuer in ("https://other.example", "https://id")),
        *(bearer(**{claim: None}) for claim in ("exp", "iss", "aud", "user", "tenant")),
        *(bearer(tenant=tenant) for tenant in ("", " ", ["acme", "globex"], True)),
        bearer(scope=[1]),
    ]
    mcp_headers, body = mcp_request("tools/call", {"name": "whoami"})
    for headers in refused:
        assert whoami(http, headers) == 401, headers
        assert http.post("/mcp", headers=mcp_headers | headers, json=body).status_code == 401
    assert http.gateway.runs == {"whoami": 1}


def test_a_remembered_token_still_expires(http):
    expiry = int(time.time()) + 3
    headers = bearer(exp=expiry)
    assert whoami(http, headers)["user"] == "ann"
    time.sleep(max(expiry - time.time(), 0))
    assert whoami(http, headers) == 401


def test_a_refusal_says_where_to_get_a_token(http):
    path = "/.well-known/oauth-protected-resource"
    challenge = http.post("/mcp").headers["www-authenticate"]
    assert challenge == f'Bearer resource_metadata="https://tools.example{path}"'
    assert http.get(path).json() == {"resource": JWT["audience"], "authorization_servers": [JWT["issuer"]]}


def test_claims_and_headers_make_the_caller_and_are_in_the_key():
    claims = {
        "tenant": "https://id.example/org",
        "permissions": "realm.roles",
        "permission_version": "pv",
        "locale": "locale",
        "context": {"plan": "plan"},
    }
    headers = {
        "locale": "Accept-Language",
        "data_version": "X-Data",
        "context": {"plan": "X-Plan", "r": "X-R"},
    }
    said = {"https://id.example/org": 7, "realm": {"roles": ["a b"]}, "pv": 3, "locale": "de"}
    with served({"jwt": JWT | {"claims": claims}, "headers": headers}) as http:
        sent = bearer(**said) | {"Accept-Language": "fr", "X-Data": "v1", "X-Plan": "gold", "X-R": "eu"}
        assert whoami(http, sent) == {
            "tenant": "7",
            "user": "ann",
            "permissions": ["a b"],
            "permission_version": "3",
            "locale": "de",
            "data_version": "v1",
            "session": None,
            "context": {"plan": None, "r": "eu"},
        }
        assert whoami(http, sent | {"X-R": "us"})["context"]["r"] == "us"
        assert whoami(http, sent | {"X-Data": "v2"})["data_version"] == "v2"
        assert whoami(http, sent | bearer(**said | {"pv": 4}))["permission_version"] == "4"


@pytest.mark.parametrize(
    ("key", "algorithm"),
    [
        (rsa.generate_private_key(65537, 2048), "RS256"),
        (ec.generate_private_key(ec.SECP256R1()), "ES256"),
        (ed25519.Ed25519PrivateKey.generate(), "EdDSA"),
    ],
)
def test_a_public_key_verifies_and_cannot_be_used_as_a_secret(tmp_path, key, algorithm):
    (tmp_path / "key.pem").write_bytes(b"\xef\xbb\xbf" + public_pem(key).replace(b"\n", b"\r\n"))
    signed = token().rpartition(".")[0]
    forged = base64.urlsafe_b64encode(hmac.digest(public_pem(key), signed.encode(), "sha256")).rstrip(b"=")
    with served({"jwt": NAMES | {"key_file": str(tmp_path / "key.pem")}}) as http:
        assert whoami(http, bearer(key=key, algorithm=algorithm))["user"] == "ann"
        assert whoami(http, {"Authorization": f"Bearer {signed}.{forged.decode()}"}) == 401


def test_a_key_set_follows_rotation_and_outlasts_an_outage(monkeypatch):
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("old", "new")}
    published, fetches = [], []

    async def issuer(scope, receive, send):
        if scope["type"] == "http":
            fetches.append(1)
            listed = [json.loads(ECAlgorithm.to_jwk(keys[k].public_key())) | {"kid": k} for k in published]
            await JSONResponse({"keys": [{"kty": "odd"}, *listed]}, 200 if listed else 500)(
                scope, receive, send
            )

    def signed_by(name, kid=None):
        return whoami(http, bearer(key=keys[name], algorithm="ES256", kid=kid or name))

    monkeypatch.setattr(key_set, "RETRY_AFTER", 0)
    monkeypatch.setattr(authentication, "REMEMBERED_FOR", 0)
    with on_thread(issuer) as idp, served({"jwt": NAMES | {"jwks_url": idp.url}}) as http:
        assert signed_by("old") == 503
        published.append("old")
        assert signed_by("old")["user"] == "ann"
        published[:] = ["new"]
        assert (signed_by("new")["user"], signed_by("old"), signed_by("old", kid="new")) == ("ann", 401, 401)
        published.clear()
        monkeypatch.setattr(key_set, "REFRESH_AFTER", 0)
        count = len(fetches)
        assert signed_by("new")["user"] == "ann"
        eventually(lambda: len(fetches) > count)
        monkeypatch.setattr(key_set, "RETRY_AFTER", 600)
        assert [signed_by("new", kid=f"made-up-{number}") for number in range(5)] == [401] * 5
        assert (signed_by("new")["user"], len(fetches)) == ("ann", count + 1)
        # A key that was withdrawn while nobody called does not get one last use.
        published.append("old")
        monkeypatch.setattr(key_set, "RETRY_AFTER", 0)
        monkeypatch.setattr(key_set, "WAIT_AFTER", 0)
        assert signed_by("new") == 401


def test_only_a_trusted_backend_names_the_user_and_grants_no_more_than_it_has():
    keys = {
        "ci": api_key("plain", tenant="acme"),
        "web": api_key(
            "trusted", tenant="acme", permissions=["freshcall:delegate", "freshcall:admin", "a", "b"]
        ),
    }
    plain, trusted = {"Authorization": "Bearer plain"}, {"Authorization": "bearer trusted"}
    with served({"api_keys": keys}) as http:
        assert whoami(http, plain)["user"] == "key:ci"
        assert whoami(http, {"Authorization": f"Bearer {keys['ci']['sha256']}"}) == 401
        assert whoami(http, plain | {"Freshcall-User": "ann"}) == 403
        assert whoami(http, plain | {"Freshcall-Permissions": "a"}) == 403
        assert whoami(http, trusted) == whoami(http, trusted | {"Freshcall-User": ""}) == 400
        assert whoami(http, [*trusted.items(), ("Freshcall-User", "ann"), ("Freshcall-User", "bob")]) == 400
        zoe = whoami(http, trusted | {"Freshcall-User": "zoë".encode()})
        assert (zoe["tenant"], zoe["user"], zoe["permissions"]) == ("acme", "zoë", ["a", "b"])
        for asked, granted in (("a, z", ["a"]), ("", [])):
            narrowed = whoami(http, trusted | {"Freshcall-User": "ann", "Freshcall-Permissions": asked})
            assert narrowed["permissions"] == granted


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({}, "--no-auth"),
        ({"jwt": {"secret": "k" * 64, "issuer": "i"}}, "audience: is missing"),
        ({"jwt": NAMES}, "exactly one of"),
        ({"jwt": NAMES | {"secret": "short"}}, "needs 32 characters"),
        ({"jwt": NAMES | {"key_file": "absent.pem"}}, "key_file: cannot be read"),
        ({"jwt": NAMES | {"key": "-----BEGIN PUBLIC KEY-----"}}, "not a public key"),
        ({"jwt": NAMES | {"jwks_url": "http://id.example/keys"}}, "https://"),
        ({"jwt": JWT | {"algorithms": ["none"]}}, "does not fit none"),
        ({"jwt": NAMES | {"secret": "k" * 32, "algorithms": ["HS512"]}}, "too short"),
        ({"jwt": NAMES | {"key": public_pem(WEAK).decode()}}, "too short"),
        ({"jwt": NAMES | {"key": "".join(public_pem(WEAK).decode().splitlines()[1:-1])}}, "not a public key"),
        ({"jwt": NAMES | {"secret": public_pem(WEAK).decode()}}, "does not fit"),
        ({"jwt": JWT | {"claims": {"tennant": "t"}}}, "did you mean 'tenant'"),
        ({"jwt": JWT, "headers": {"user": "X-User"}}, "only from a verified credential"),
        ({"jwt": JWT, "headers": {"context": {"t": "Authorization"}}}, "is a credential"),
        ({"jwt": JWT, "allowed_hosts": ["https://tools.example"]}, "without a scheme"),
        ({"api_keys": {"a": {"sha256": "fck_pasted", "tenant": "t"}}}, "64 hex digits"),
        ({"api_keys": {"a": api_key("k", tenant="t"), "b": api_key("k", tenant="u")}}, "same hash"),
    ],
)
def test_a_mistake_in_the_settings_stops_the_start(server, message):
    with pytest.raises(ConfigError, match=message) as raised:
        App(shop(server))
    assert "fck_pasted" not in str(raised.value)
