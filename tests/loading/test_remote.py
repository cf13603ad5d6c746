import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

import nanochain as nc
from nanochain.loading.folders import local_path
from tests.readers.pdfs import make_pdf, saved

PAGES = {
    "/page": (200, {"Content-Type": "text/html; charset=koi8-r"}, "<h1>Часы</h1><script>x</script>".encode("koi8-r")),
    "/latin": (200, {"Content-Type": "text/html; charset=ISO-8859-1"}, b"\x8045"),
    "/moved": (302, {"Location": "/page"}, b""),
    "/download": (200, {"Content-Type": "application/octet-stream"}, saved(make_pdf("Terms"))),
    "/prices.csv": (200, {"Content-Type": "text/plain"}, b"Item;Price\nBell;4\nPump;12"),
    "/film": (200, {"Content-Type": "video/mp4"}, b"\0\0"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = PAGES.get(self.path.partition("?")[0], (404, {}, b"No such page"))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("/page", "# Часы"),
        ("/latin", "€45"),
        ("/moved", "# Часы"),
        ("/download", "Terms"),
        ("/prices.csv", "Item: Pump | Price: 12"),
    ],
)
def test_a_url_is_read_by_its_type(site, path, text):
    [document] = nc.load_documents(site + path)
    assert (document.source, document.text.splitlines()[-1]) == (site + path, text)


@pytest.mark.parametrize(("path", "fault"), [("/missing", "404"), ("/film", "video/mp4")])
def test_a_failure_names_its_cause(site, path, fault):
    with pytest.raises(nc.InputError, match=fault):
        nc.load_documents(site + path)


def test_the_source_holds_no_password_or_key(site):
    [document] = nc.load_documents(site.replace("//", "//ann:hunter22@") + "/page?api_key=abcd1234efgh")
    assert "hunter22" not in document.source
    assert "abcd1234efgh" not in document.source


@pytest.mark.limit
def test_a_download_has_a_limit(site, monkeypatch):
    monkeypatch.setattr("nanochain.loading.remote.MAX_DOWNLOAD_BYTES", 100)
    with pytest.raises(nc.InputError, match="over the limit"):
        nc.load_documents(site + "/download")


def texts(url, **options):
    return {document.source: document.text for document in nc.load_documents(url, **options)}


@pytest.fixture(scope="module")
def s3_server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """A new bucket, as a client, its name and the keys that are then fetched."""
    import boto3
    from s3fs import S3FileSystem

    settings = {
        "ENDPOINT_URL": s3_server,
        "ACCESS_KEY_ID": "a",
        "SECRET_ACCESS_KEY": "b",
        "DEFAULT_REGION": "us-east-1",
    }
    for name, value in (settings | {"EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    fetched = []
    get_file = S3FileSystem._get_file

    async def counted(self, key, *args, **kwargs):
        fetched.append(key.rpartition("/")[2])
        if key.endswith("archived.txt"):
            raise PermissionError("The object is archived")
        await get_file(self, key, *args, **kwargs)

    monkeypatch.setattr(S3FileSystem, "_get_file", counted)
    S3FileSystem.clear_instance_cache()
    client, name = boto3.client("s3"), os.urandom(8).hex()
    client.create_bucket(Bucket=name)
    return client, name, fetched


def test_a_bucket_is_followed_and_only_what_is_needed_is_fetched(bucket):
    client, name, fetched = bucket
    url = f"s3://{name}/docs"
    for key in ["docs/", "docs/a.txt", "docs/old/b.txt", "docs/hr/pay.txt", "docs/film.mp4", "docs2/c.txt"]:
        client.put_object(Bucket=name, Key=key, Body=b"one")
    with pytest.warns(nc.NanochainWarning, match=r"film\.mp4"):
        assert texts(url, exclude="hr/") == {"a.txt": "one", "old/b.txt": "one"}
    assert sorted(fetched) == ["a.txt", "b.txt"]

    fetched.clear()
    client.delete_object(Bucket=name, Key="docs/film.mp4")
    client.delete_object(Bucket=name, Key="docs/old/b.txt")
    client.put_object(Bucket=name, Key="docs/a.txt", Body=b"two")
    assert texts(url + "/") == texts(url) == {"a.txt": "two", "hr/pay.txt": "one"}
    assert sorted(fetched) == ["a.txt", "pay.txt"]
    assert not (local_path(url) / "old").exists()
    assert texts(f"{url}/a.txt") == {"a.txt": "two"}


def test_an_object_may_have_the_name_of_a_folder(bucket):
    client, name, _ = bucket
    for key in ["a.txt", "a.txt/b.txt"]:
        client.put_object(Bucket=name, Key=key, Body=key.encode())
    client.put_object(Bucket=name, Key="hr", Body=b"")
    client.put_object(Bucket=name, Key="hr/pay.txt", Body=b"private")
    assert texts(f"s3://{name}", exclude="hr/") == {"a (2).txt": "a.txt", "a.txt/b.txt": "a.txt/b.txt"}


def test_a_failure_removes_nothing(bucket):
    client, name, _ = bucket
    url = f"s3://{name}"
    for key in ["a.txt", "archived.txt"]:
        client.put_object(Bucket=name, Key=key, Body=b"one")
    with pytest.warns(nc.NanochainWarning, match=r"Cannot fetch archived\.txt.*is archived"):
        assert texts(url) == {"a.txt": "one"}
    with pytest.raises(nc.InputError, match="no such file or folder"):
        texts(f"{url}/missing")
    for key in ["a.txt", "archived.txt"]:
        client.delete_object(Bucket=name, Key=key)
    client.delete_bucket(Bucket=name)
    with pytest.raises(nc.InputError, match=f"Cannot list {url}"):
        texts(url)
    assert (local_path(url) / "a.txt").read_text() == "one"


@pytest.fixture
def memory():
    system = fsspec.filesystem("memory")
    yield system
    system.store.clear()


def test_no_name_leads_out_of_the_mirror(memory, tmp_path):
    names = ["../../../../../up.txt", f"..{tmp_path}/root.txt", "..\\..\\back.txt", "x" * 300]
    for name in names:
        memory.store[f"/docs/{name}"] = fsspec.implementations.memory.MemoryFile(memory, name, name.encode())
    with pytest.warns(nc.NanochainWarning, match="Cannot keep a copy of xxx"):
        found = texts("memory://docs")
    assert sorted(found.values()) == sorted(names[:-1])
    assert all((local_path("memory://docs") / source).is_file() and ".." not in source for source in found)
    assert not list(tmp_path.iterdir())


def test_other_file_systems(write, tmp_path):
    from tests.loading.test_folders import zipped

    path = write("a.zip", zipped({"docs/a.txt": "one"}))
    assert texts(f"zip://docs::{path}") == {"a.txt": "one"}
    assert texts(f"file://{tmp_path}") == {"a.zip/docs/a.txt": "one"}
    with pytest.raises(nc.InputError, match=r"Cannot list nosuch://host/docs.*Protocol not known") as error:
        texts("nosuch://ann:hunter22@host/docs")
    assert "hunter22" not in str(error.value)


def test_a_folder_that_cannot_be_listed_is_not_taken_for_an_empty_one(write, tmp_path, monkeypatch):
    from fsspec.implementations.local import LocalFileSystem

    write("docs/hr/a.txt", "one")
    url = f"dir://docs::file://{tmp_path}"
    assert texts(url) == {"hr/a.txt": "one"}
    ls = LocalFileSystem.ls

    def guarded(self, path, **options):
        if path.endswith("hr"):
            raise PermissionError(13, "Permission denied")
        return ls(self, path, **options)

    monkeypatch.setattr(LocalFileSystem, "ls", guarded)
    with pytest.raises(nc.InputError, match="Permission denied"):
        texts(url)
