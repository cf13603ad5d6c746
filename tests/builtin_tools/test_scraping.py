import socket
from ipaddress import ip_address
from pathlib import Path

import pytest

from nanochain import ToolError, load_yaml_tools
from nanochain.builtin_tools import web_scrape, web_scraper
from nanochain.builtin_tools.web import is_public

HTML = {"Content-Type": "text/html"}


@pytest.mark.parametrize(
    "address",
    "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.99 224.0.0.1 240.0.0.1 "  # noqa: SIM905
    "168.63.129.16 :: ::1 fe80::1 fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 "
    "64:ff9b:1::1 2002:a00:1:: 2001::1".split(),
)
def test_addresses_that_are_not_public(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize("address", ["93.184.216.34", "2606:2800::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"])
def test_public_addresses(address):
    assert is_public(ip_address(address))


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_loopback_is_refused_by_default(site, host):
    with pytest.raises(ToolError, match="not a public address"):
        web_scrape(f"http://{host}:{site.server_port}/")
    assert not site.requests


def test_a_redirect_is_checked_too(site, new_site):
    private = new_site()
    site.pages["/"] = (302, {"Location": private.url}, "")
    with pytest.raises(ToolError, match="not a public address"):
        web_scraper([site.host])(site.url)
    assert not private.requests


def test_it_connects_to_the_address_that_it_checked(site, monkeypatch):
    real, asked = socket.getaddrinfo, []

    def resolve(host, *arguments, **options):
        asked.append(host)
        return real("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    site.pages = {"/a/old": (301, {"Location": "new"}, ""), "/a/new": (200, HTML, "<h1>Hi</h1><script>x</script>")}
    host = f"shop.test:{site.server_port}"
    assert web_scraper("Shop.test")(f"http://{host}/a/old") == "# Hi"
    assert [headers["Host"] for _, headers in site.requests] == [host, host]
    assert asked.count("shop.test") == 2


def test_the_user_agent_can_be_set(site):
    site.pages["/"] = (200, HTML, "Hello")
    web_scraper([site.host])(site.url)
    web_scraper([site.host], user_agent="shop-bot (ada@shop.test)")(site.url)
    assert [headers["User-Agent"] for _, headers in site.requests] == ["nanochain", "shop-bot (ada@shop.test)"]


def test_an_unknown_host(site, monkeypatch):
    def fail(*arguments, **options):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    with pytest.raises(ToolError, match="Cannot find the host"):
        web_scrape(site.url)


@pytest.mark.parametrize("url", ["", "/path", "ftp://{}/", "http://me:pw@{}/", "http://{}99/", "http://["])
def test_bad_addresses(site, url):
    with pytest.raises(ToolError, match="must start with https"):
        web_scraper([site.host])(url.format(site.host))
    assert not site.requests


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("text/html; charset=iso-8859-1", "<p>café".encode("latin-1"), "café"),
        ("text/html", '<meta charset="windows-1251"><p>привет'.encode("cp1251"), "привет"),
        ("application/json", '{"a": "<b>"}', '{"a": "<b>"}'),
        ("text/html", "<script>app()</script>", "The page has no text"),
        ("application/pdf", Path(__file__).parents[2] / "examples/documents/handbook.pdf", "within 30 days"),
    ],
)
def test_kinds_of_page(site, kind, body, expected):
    site.pages["/"] = (200, {"Content-Type": kind}, body.read_bytes() if isinstance(body, Path) else body)
    assert expected in web_scraper([site.host])(site.url)


@pytest.mark.parametrize(
    ("page", "problem"),
    [
        ((404, {}, ""), "answered 404"),
        ((200, {"Content-Type": "image/png"}, b"\x89PNG"), "image/png"),
        ((302, {"Location": "/"}, ""), "redirected more than"),
        ((200, {"Content-Encoding": "gzip"}, "not gzip"), "failed: DecodingError"),
    ],
)
def test_failures(site, page, problem):
    site.pages["/"] = page
    with pytest.raises(ToolError, match=problem):
        web_scraper([site.host])(site.url)


@pytest.mark.limit
def test_a_huge_page_is_cut_and_says_so(site):
    site.pages = {"/": (200, HTML, "word " * 2_000_000), "/pdf": (200, {}, "%PDF-" * 2_000_000)}
    scrape = web_scraper([site.host])
    assert scrape(site.url).startswith("[Only the first 5,000,000 bytes were read.]\nword")
    with pytest.raises(ToolError, match="limit"):
        scrape(site.url + "/pdf")


def test_a_yaml_file_gets_the_same_guard(site, tmp_path):
    site.pages["/"] = (200, HTML, "Hello")
    (tmp_path / "a.yaml").write_text("Name: Page\nDescription: d\nScript: agentforge.tools.WebScrape")
    with pytest.raises(ToolError, match="not a public address"):
        load_yaml_tools(tmp_path)[0](url=site.url)
    assert load_yaml_tools(tmp_path, allow_hosts=[site.host])[0](url=site.url) == "Hello"
