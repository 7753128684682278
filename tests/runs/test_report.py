import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import firth
from firth.io.formats import write_json
from firth.runs import read_runs
from firth.runs.claiming import new_run
from tests.support import firth_command, python_process, result_of

HOSTILE = [
    "</script><script>document.title='run'</script>",
    "<img/src=x/onerror=alert(1)>",
    '"><b>',
    "<!--",
    "北京",
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def map(self):
        return next(json.loads(text) for text in self.texts if text.startswith('{"tokens"'))


def recorded(name, nll=None, seed=0, corpus="same", **model):
    folder = new_run(
        Path(name), "", {"seed": seed, "model": {"_target_": "firth.word2vec.CBOW", "window": 5} | model}
    )
    write_json(folder.marker, folder.read_marker() | {"corpus": corpus})
    folder.metrics.write_text(f"step,train/loss,val/nll\n1,9,\n2,{8 - seed},{nll or ''}\n")
    if nll:
        write_json(folder.result, {"val/nll": nll, "train_seconds": 1.0})
    return name


@pytest.fixture
def hostile_run():
    Path("text").write_text((" ".join(HOSTILE) + "\n") * 300, "utf-8")
    firth_command(
        "train", "data=text", "data.path=text", "tokenizer=whitespace", "model.dim=16", "run_dir=a<b>"
    ).ok()
    return Path("a<b>/report.html")


def test_page_starts_with_what_was_trained(vectors_run):
    texts = [text for text in Page(vectors_run / "report.html").texts if text.strip()]
    model, parameters, corpus, size, hardware = texts[texts.index("Hardware") + 1 : texts.index("Scores")]
    words, dim = firth.load(vectors_run).vectors.shape
    assert (model, parameters) == ("SkipGram", f"{2 * words * dim:,}")
    assert read_runs(vectors_run)[0].records[0].settings["data.path"][0].endswith(corpus)
    assert size == f"{firth.load(vectors_run).counts.sum():,} words"
    assert re.fullmatch(r"cpu \(\d+ thread\(s\)\), 32-true", hardware)


def test_run_writes_its_scores_and_its_true_neighbours(vectors_run):
    page, vectors = Page(vectors_run / "report.html"), firth.load(vectors_run)
    assert f"{result_of(vectors_run)['val/nll']:.3f}" in page.texts
    exhibit = page.map()
    near = vectors.similar(exhibit["tokens"][3], 8)
    assert [exhibit["tokens"][i] for i in exhibit["neighbours"][3]] == [own.word for own in near]
    assert exhibit["cosines"][3] == pytest.approx([own.similarity for own in near], abs=0.006)
    assert not [tag for tag, attributes in page.tags if {"src", "href"} & set(attributes)]


def test_xlnet_shows_its_masks_and_fillings(xlnet_run):
    exhibits = json.loads((xlnet_run / "exhibits.json").read_text())
    ranks, targets = (np.array(exhibits["masks"][key]) for key in ("ranks", "targets"))
    page = Page(xlnet_run / "report.html")
    seen = [
        attributes["class"] == "seen"
        for tag, attributes in page.tags
        if tag == "td" and "class" in attributes
    ]
    content, query = np.split(np.reshape(seen, (-1, len(ranks))), [len(ranks)])
    assert (content == (ranks <= ranks[:, None])).all()
    assert query.sum(1).tolist() == list(range((~targets).sum(), len(ranks)))
    assert len(query) > 1
    assert len(exhibits["fillings"]) == 4
    assert all(
        len(guess.split()) == 2 and guess in page.texts for guess, _ in exhibits["fillings"][0]["guesses"]
    )


def test_seeds_are_grouped_and_only_the_differences_name_a_group():
    runs = [
        recorded("a", 4.0, 0, dim=8),
        recorded("b", 5.0, 1, dim=8),
        recorded("c", 7.0, dim=9),
        recorded("d", dim=7),
    ]
    groups = read_runs(*runs, "./a")
    assert [(group.name, group.score("val/nll")) for group in groups] == [
        ("model.dim=8", (4.5, pytest.approx(0.5**0.5), 2)),
        ("model.dim=9", (7.0, None, 1)),
        ("model.dim=7", None),
    ]
    assert firth_command("report", *runs).ok().out == "report.html\n"
    texts = Page("report.html").texts
    assert {"4.500", " ± 0.707", "0 of 1 finished", "train/loss"} <= set(texts)
    assert "not comparable" not in "".join(texts)
    firth_command("report", "a", recorded("e", 3.0, corpus="other", dim=1)).ok()
    assert "not comparable" in "".join(Page("report.html").texts)


def test_corpus_words_stay_text(hostile_run):
    page = Page(hostile_run)
    assert sorted(page.map()["tokens"]) == sorted(HOSTILE)
    assert [tag for tag, _ in page.tags if tag in ("script", "img", "b")] == ["script", "script"]


def test_report_replaces_only_a_report():
    Path("notes.html").write_text("<p>mine")
    assert "--out" in firth_command("report", recorded("a", 4.0), "-o", "notes.html").refusal()
    assert Path("notes.html").read_text() == "<p>mine"
    assert "run.json" in firth_command("report", "absent").refusal()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("result.json", "[1]"),
        ("result.json", '{"val/nll": "low"}'),
        ("metrics.csv", "step,train/loss\nx,1\n"),
        ("metrics.csv", "step,train/loss\n1,1,1\n"),
        ("exhibits.json", '{"masks": {"tokens": []}}'),
    ],
)
def test_damaged_file_is_named(name, content):
    Path(recorded("a", 4.0), name).write_text(content)
    assert f"{name} is damaged" in firth_command("report", "a").refusal()


def test_report_imports_no_torch(xlnet_run):
    code = "import sys; from firth.cli.main import main; main(); assert 'torch' not in sys.modules"
    assert python_process("-c", code, "report", xlnet_run, "-o", "out.html").ok().out == "out.html\n"


@pytest.mark.matrix
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_search_lists_the_neighbours_in_a_browser(hostile_run):
    exhibit = Page(hostile_run).map()
    typing = "<script>const box = document.querySelector('input'); box.value = '北京'; box.oninput()</script>"
    Path("page.html").write_text(hostile_run.read_text("utf-8") + typing, "utf-8")
    flags = (
        "--headless --disable-gpu --disable-background-networking --disable-component-update --no-first-run"
    )
    command = ["chromium", *flags.split(), *["--no-sandbox"] * (os.geteuid() == 0), "--user-data-dir=profile"]
    with Path("dom.html").open("wb") as dom:
        subprocess.run(
            [*command, "--dump-dom", Path("page.html").absolute().as_uri()],
            stdout=dom,
            check=True,
            timeout=120,
        )
    shown = Page("dom.html")
    listed = [exhibit["tokens"][i] for i in exhibit["neighbours"][exhibit["tokens"].index("北京")]]
    assert [text for text in shown.texts if text in HOSTILE] == listed
    assert re.search("<title>a&lt;b&gt; · Firth", Path("dom.html").read_text("utf-8"))


def test_damaged_metrics_name_their_line():
    Path(recorded("a", 4.0), "metrics.csv").write_text("step,train/loss\n1,2\n2,n/a\n3,1\n")
    assert "at line 3" in firth_command("report", "a").refusal()
