import base64
import html
import json
from urllib.parse import quote, quote_plus

import pytest

from nanochain._core.secrets import Secrets, secrets_among, secrets_in_text
from tests.tools.serving import SECRET


@pytest.mark.parametrize(
    "spell",
    [
        str,
        str.upper,
        quote,
        quote_plus,
        html.escape,
        lambda text: quote(quote_plus(text), safe="").lower(),
        lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
        lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
        lambda text: repr(text.encode())[2:-1],
        lambda text: text.encode().decode("latin-1"),
        lambda text: text.encode().hex(),
        lambda text: base64.b64encode(text.encode()).decode(),
        lambda text: "".join(f"\\u{ord(each):04x}" for each in text),
        lambda text: "".join(f"&#{ord(each)};" for each in text),
        lambda text: "".join(f"%{byte:02X}" for byte in text.encode()),
    ],
)
def test_every_spelling_is_masked(spell):
    assert Secrets([SECRET]).redact(f"before {spell(SECRET)} after") == "before [redacted] after"


@pytest.mark.parametrize("before", ["", "a", "ab"])
def test_a_secret_inside_longer_base64_is_masked(before):
    text = Secrets([SECRET]).redact(base64.b64encode(f"{before}{SECRET} and more".encode()).decode())
    assert text.index("[redacted]") <= 3


def test_the_parts_of_an_authorization_header_are_secret():
    secrets = Secrets(["Bearer tok-12345", "Basic " + base64.b64encode(b"ada:pass-word").decode(), "Basic ???"])
    assert secrets.redact("tok-12345 pass-word ada") == "[redacted] [redacted] ada"


def test_a_short_secret_does_not_spoil_other_words():
    assert Secrets(["test", ""]).redact("a latest test %22test") == "a latest [redacted] %22[redacted]"


def test_a_number_is_masked_only_when_whole():
    assert Secrets(["1000000"]).redact("1000000 21000000") == "[redacted] 21000000"


def test_half_a_secret_at_a_cut_is_dropped():
    assert "FAKE" not in Secrets([SECRET]).redact("x" * 999 + SECRET[:-2], cut=True)


def test_settings_are_not_secrets():
    settings = {"limit": 5, "units": "metric", "sort_key": "name", "on": True, "Accept": "application/json"}
    secret = {"pin": "1234", "login": ["ada", "long-word"], "Cookie": "sid=abcd1234", "account": 12345678}
    assert secrets_among(settings) == []
    assert secrets_among(secret) == ["1234", "sid=abcd1234", "abcd1234"]
    assert secrets_in_text("http://ada:p%40ss@shop.test/?v=2&key=abcd1234") == ["p@ss", "p%40ss", "abcd1234"]


def test_headers_given_as_pairs_are_searched():
    assert secrets_among({"headers": [("Accept", "text/html"), ("X-Api-Key", "swordfish")]}) == ["swordfish"]


@pytest.mark.parametrize("name", ["token_symbol", "password_policy", "authorization_status", "signature_style"])
def test_a_setting_about_a_credential_is_not_one(name):
    assert secrets_among({name: "ordinary"}) == []


def test_in_a_servers_environment_a_random_value_is_secret_unless_it_names_a_thing():
    secrets = Secrets.in_settings({"PGDATABASE": "sales2024q1", "MODEL": "gpt4o2024", "SHOP": "FAKE1a2b"})
    assert secrets.redact("sales2024q1 gpt4o2024 FAKE1a2b") == "sales2024q1 gpt4o2024 [redacted]"
