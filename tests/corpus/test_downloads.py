import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from firth import FirthError
from firth.corpus import TextFiles
from tests.support import firth_command, result_of, zipped


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if self.server.content is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.send_header("ETag", hashlib.md5(self.server.content).hexdigest())
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.server.downloads += 1
        self.wfile.write((self.server.content or b"")[: self.server.cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("FIRTH_CACHE", str(tmp_path / "cache"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.cut, server.downloads = None, None, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_url_is_fetched_again_only_when_it_has_changed(server, caplog):
    def fetched():
        return [passage.text for passage in TextFiles(f"{server.url}/my%20table.csv?v=1").passages()]

    with pytest.raises(FirthError, match=r"Cannot download.*404"):
        fetched()
    server.content, server.downloads = b"text\none\n", 0
    assert (fetched(), fetched(), server.downloads) == (["one"], ["one"], 1)
    server.content = b"text\ntwo\n"
    assert fetched() == ["two"]
    server.content = None
    assert fetched() == ["two"]
    assert "copy from before" in caplog.text


def test_text8_is_kept_only_when_whole_and_right(server, clusters):
    server.content, server.cut = zipped({"text8": clusters.read_text().replace("\n", " ")}), 5000
    command = ["train", "data=text8", f"data.url={server.url}/text8.zip", "debug=fast", "run_dir=run"]
    right = f"data.md5='{hashlib.md5(server.content).hexdigest()}'"
    assert "Cannot download" in firth_command(*command, right).refusal()
    server.cut = None
    assert "f26f94c5209bc6159618bad4a559ff81" in firth_command(*command).refusal()
    assert not list(Path("cache").rglob("*text8*"))
    firth_command(*command, right).ok()
    assert "val/nll" in result_of(Path("run"))
