import hashlib
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import aiohttp
import fsspec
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
        self.server.downloads += 1  # before the answer, after which the test may go on
        self.do_HEAD()
        content = (self.server.content or b"")[: self.server.cut]
        with suppress(OSError):  # the client may have given up
            for piece in (content[:1], content[1:2], content[2:3], content[3:]):
                time.sleep(self.server.pause)
                self.wfile.write(piece)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("FIRTH_CACHE", str(tmp_path / "cache"))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.cut, server.downloads = None, None, 0
        server.pause = 0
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


def test_download_may_take_long_but_not_fall_silent(server, monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.3))
    server.content, server.pause = b"slow text", 0.2
    assert [passage.text for passage in TextFiles(f"{server.url}/slow").passages()] == ["slow text"]
    monkeypatch.setattr("firth.io.downloads.SILENCE", 0.1)
    server.pause = 2
    with pytest.raises(FirthError, match="Cannot download"):
        next(TextFiles(f"{server.url}/silent").passages())


def test_remote_folders_and_globs(tmp_path):
    def fetched(pattern):
        return [passage.text for passage in TextFiles(f"memory://{tmp_path.name}/{pattern}").passages()]

    store = fsspec.filesystem("memory")
    files = {"b.txt": "b", "a/b.txt": "c", "d.csv": "text\nd", ".hidden": "no", "a/.git/x.txt": "no"}
    store.pipe({f"/{tmp_path.name}/{name}": text.encode() for name, text in files.items()})
    assert fetched("") == fetched("*") == ["c", "b", "d"]
    assert (fetched("*.txt"), fetched("**/*.txt"), fetched("d.csv")) == (["b"], ["c", "b"], ["d"])
    store.pipe(f"/{tmp_path.name}/b.txt", b"e")
    assert fetched("*.txt") == ["e"]
    with pytest.raises(FirthError, match="no such file"):
        fetched("*.md")
