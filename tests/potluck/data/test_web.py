import gzip
import http.server
import threading
import time

import pytest

from potluck.data import web
from potluck.data.locating import locate
from potluck.data.web import DownloadError, Web
from potluck.errors import PotluckError

PACKED = gzip.compress(b"content")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        time.sleep(0.6 * (self.path == "/slow"))
        body = PACKED if self.path == "/packed" else self.path.encode()
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", "/here")
        self.send_header("Content-Encoding", "gzip" if body is PACKED else "identity")
        self.send_header("Content-Length", str(len(body) + (self.path == "/cut.npz")))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def url(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def get(url, *, nearby, patience=10):
    return b"".join(Web(nearby=nearby).chunks(url, patience))


@pytest.mark.parametrize("nearby", [False, True])
def test_bytes_come_whole_and_as_they_were_served(url, nearby):
    assert get(f"{url}/packed", nearby=nearby) == PACKED
    assert get(f"{url}/a b%2F\u00e9?c=d%3D&e", nearby=nearby) == b"/a%20b%2F%C3%A9?c=d%3D&e"
    with pytest.raises(DownloadError, match="cut short"):
        get(f"{url}/cut.npz", nearby=nearby)


def test_a_cut_download_leaves_no_file(url, tmp_path):
    with pytest.raises(PotluckError, match=r"cut\.npz: the download was cut short"):
        locate(f"{url}/cut.npz", tmp_path, tmp_path)
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def test_a_nearby_server_gets_no_proxy_and_cannot_redirect(url, monkeypatch):
    assert get(f"{url}/moved", nearby=False) == b"/here"
    with pytest.raises(DownloadError) as refusal:
        get(f"{url}/moved", nearby=True)
    assert refusal.value.status == 302
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", url)
    assert get(f"{url}/a", nearby=False) == f"{url}/a".encode()  # as a proxy is asked
    assert get(f"{url}/a", nearby=True) == b"/a"


def test_a_nearby_server_may_take_longer_to_answer_than_to_connect(url, monkeypatch):
    monkeypatch.setattr(web, "_NEARBY_CONNECT_SECONDS", 0.2)
    assert get(f"{url}/slow", nearby=True) == b"/slow"
    with pytest.raises(DownloadError, match="timed out"):
        get(f"{url}/slow", nearby=True, patience=0.1)
