"""Every form of a text gives the tokens of the clean file, or a message with the place and the remedy."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import tarfile
import threading
import unicodedata
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from backports import zstd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from firth import FirthError
from firth.corpus import HuggingFaceDataset, TextFiles
from firth.corpus.passages import read_passages
from tests.support import zipped

LINES = ['"Well," said the café; it isn\'t open.', "The naïve <unk> cat, the dog!", "中文没有空格"]
TEXT = "\n".join(LINES) + "\n"
QUOTED = ['"' + line.replace('"', '""') + '"' for line in LINES]
JSONL = "".join(json.dumps({"id": n, "text": line}) + "\n" for n, line in enumerate(LINES))


def tarred(members):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def parquet(**columns):
    pq.write_table(pa.table(columns), data := io.BytesIO())
    return data.getvalue()


def table(header, row, cells=QUOTED):
    return header + "".join(row.format(cell) for cell in cells)


def documents(source):
    found = []
    for passage in source.passages():
        found += [""] * passage.starts_document
        found[-1] += passage.text
    return found


def read(name, content, **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return documents(TextFiles(name, **options))


JUNK = {"__MACOSX/._a.txt": b"\0\5", "d/.DS_Store": b"\0\1"}
FORMS = {
    "bom": TEXT.encode("utf-8-sig"),
    "joined boms": b"".join(line.encode("utf-8-sig") + b"\n" for line in LINES),
    "utf16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf32": TEXT.encode("utf-32"),
    "cr": TEXT.replace("\n", "\r"),
    "nfd": unicodedata.normalize("NFD", TEXT),
    "spaces": TEXT.replace(" ", "\xa0", 3).replace(" ", "\u3000"),
    "gzip": gzip.compress(TEXT.encode()[:21], mtime=0) + gzip.compress(TEXT.encode()[21:], mtime=0),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    "zstd": zstd.compress(TEXT.encode()),
    "plain.gz": TEXT,
    "zip": zipped({"d/b.txt": "\n".join(LINES[1:]), "d/a.txt": LINES[0], **JUNK}),
    "tgz": gzip.compress(tarred({"./a.txt": TEXT.encode(), **JUNK}), mtime=0),
    "nested": tarred({"a.zip": zipped({"b.parquet": parquet(text=LINES)})}),
    "a.jsonl": JSONL.replace("\n", '\n\n{"text": null}\n', 1),
    "unnamed jsonl": lzma.compress(JSONL.encode()),
    "list.json": json.dumps([{"n": 1, "speech": line} for line in LINES], indent=1),
    "parquet": parquet(id=[1, 2, 3, 4], Content=[*LINES, None]),
    "a.csv": table("id,text\n", "7,{}\n"),
    "unnamed with a title": table("Our survey\nStar rating (1-5),text\n", "7,{}\n").replace("e ", "e\n"),
    "unnamed csv": table(",text\n", "7,{}\n"),
    "joined.csv": table("id,text\n", "7,{}\n\ufeffID,text\n"),
    "one column.csv": table("text\n", "{}\n"),
    "excel.CSV": table("Text;;\r\n;;\r\nNr; TEXT ;Jahr\r\n", "7;{};1,5\r\n;;\r\n\r\n").encode("utf-8-sig"),
    "broken lines.csv": table("text,id\n", "{},7\n").replace(" ", "\r\n"),
    "quoted.tsv": table("id\ttext\n", "7\t{}\n").replace(" said ", "\nsaid\n"),
    "unquoted.tsv": table("sentence\tlabel\n", "{}\t1\n", LINES),
}


@pytest.mark.parametrize("name", FORMS)
def test_form_gives_the_clean_text(name):
    assert read(name, FORMS[name]) == LINES


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a", TEXT.encode("gb18030"), {"encoding": "gb18030"}),
        ("a.csv", table("text,Body\n", "x,{}\n"), {"column": "body"}),
        ("a.csv", table("", "2;{}\n"), {"column": 2}),
        ("a.csv", TEXT, {"format": "text"}),
        ("a", "\n \n".join(LINES).replace("e ", "e \r\n  ").replace("文", "文\n"), {"document": "paragraph"}),
    ],
)
def test_setting_gives_the_clean_text(name, content, options):
    assert read(name, content, **options) == LINES


def test_file_can_be_one_document_and_a_stray_quote_swallows_no_row():
    assert read("a", "a b\n\nc\n", document="file") == ["a b c"]
    assert read("a.tsv", 'id\ttext\n1\t"open\n2\tshut"\n') == ['"open', 'shut"']
    assert read("a.tsv", 'text\tid\n"open\t1\nshut"\t2\n') == ['"open', 'shut"']
    assert read("a", "well, text, and so on\nyes, it is, so\n") == ["well, text, and so on", "yes, it is, so"]


LONG = "".join(f"line {n * n}\n" for n in range(20_000)).encode()
FAULTS = {
    "cp1252": (b"fine\r\n" + "café".encode("cp1252"), r"not utf-8 text at .*xe9.*set data.encoding"),
    "late": (LONG * 2 + b"caf\xe9 x", "caf.xe9 x.*data.encoding"),
    "gbk": ("自然语言处理".encode("gbk"), "data.encoding"),
    "utf16": (TEXT.encode("utf-16-le"), "data.encoding"),
    "cut character": ("中文没有空格".encode()[:-1], "cut short"),
    "binary": (bytes(range(128)), "binary file"),
    "pdf": (b"%PDF-1.4\n", "plain text"),
    "docx": (zipped({"[Content_Types].xml": "<a/>"}), "office document"),
    "member": (zipped({"a.txt": b"caf\xe9 x"}), "member/a.txt is not utf-8"),
    "cut gz": (gzip.compress(LONG, mtime=0)[:-5], "cut short"),
    "cut zst": (zstd.compress(LONG)[:-5], "cut short"),
    "cut zip": (zipped({"a": LONG})[:-30], "cut short"),
    "cut tar": (tarred({"a": LONG})[:9000], "cut short"),
    "tar cut between members": (tarred({"a": b"a", "b": b"b"})[:1024], "cut short"),
    "tar with a bad header": (tarred({"a": b"a", "b": b"b"}).replace(b"b\0\0", b"c\0\0", 1), "damaged"),
    "cut parquet": (parquet(text=LINES)[:-9], "Parquet"),
    "cut.jsonl": (JSONL[:-9], "line 3, is not JSON"),
    "keys.jsonl": (JSONL + '{"body": "a"}', "line 4, has no 'text'"),
    "list.jsonl": ('{"text": [["a"]]}', "other than text"),
    "surrogate.jsonl": ('{"text": "\\ud800"}', "not a whole character"),
    "two.jsonl": ('{"a": "x", "b": "y"}', "'a', 'b'. Set data.column"),
    "columns.csv": ("a,b\nx,y\n", "'a', 'b'. Set data.column"),
    "row like a header.csv": (
        "id,kind,message\n1,post,a\n2,comment,b\n3,post,c\n",
        "'message'. Set data.column",
    ),
    "null first.jsonl": ('{"url": "a", "tweet": null}', "Set data.column"),
    "ids.jsonl": ('{"id": "a", "n": 1}', "Set data.column"),
    "commas.csv": ("id,text\n1,fine\n2,not, quoted\n", "line 3, has 3 cell"),
    "quote.csv": ('id,text\n1,"open\n2,b\n', "line 2, has a quote"),
    "endless": (b"fine\n" + b"x" * 1_100_000, "line 2, runs on"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_refused_with_its_place(name):
    with pytest.raises(FirthError, match=FAULTS[name][1]) as caught:
        read(name, FAULTS[name][0])
    assert name in str(caught.value)
    assert not re.search("remove|delete", str(caught.value), re.IGNORECASE)


def test_archive_that_explodes_is_refused(monkeypatch):
    monkeypatch.setattr("firth.io.unpacking._FREE_BYTES", 1000)
    with pytest.raises(FirthError, match="500 times"):
        read("a", bz2.compress(b"a b\n" * 1_000_000))
    assert len(read("a", zipped({"z": b"stored first, read last", "a": LONG * 9}))) == 180_001


@pytest.mark.parametrize(
    "lines",
    [
        ["Review, please", "Yes, I shall read it tonight", "No, the second is shorter", "Well, send both"],
        ["Comment; anyone", "Yes; gladly", "No; later"],
        ["Well,text", "Yes, it is", "No, it is not"],
    ],
)
def test_prose_is_never_taken_for_a_table(lines, caplog):
    assert read("a.txt", "\n".join(lines)) == lines
    assert "data.format=csv" in caplog.text


def test_line_in_brackets_is_prose():
    assert read("a.txt", "[1]\nA note") == ["[1]", "A note"]


def test_fingerprint_follows_the_format_that_a_name_gives():
    for name in ("x.CSV", "x.txt", "x.ndjson", "y.md"):
        Path(name).write_text("text\none two\n")
    Path("train").write_text("a b")

    def count(*sources):
        return len({source.fingerprint() for source in sources})

    assert count(*map(TextFiles, ("x.CSV", "x.txt", "x.ndjson"))) == 3
    assert count(TextFiles("train", val_path="x.CSV"), TextFiles("train", val_path="x.txt")) == 2
    assert count(TextFiles(["x.CSV", "x.txt"]), TextFiles(["x.txt", "x.CSV"])) == 2
    assert count(TextFiles("x.txt"), TextFiles("y.md")) == 1


def test_folders_globs_and_lists(caplog):
    for name in ("my [é] files/b.txt", "my [é] files/a/c.txt", "my [é] files/d.md", "my [é] files/.hidden"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(Path(name).stem)
    Path("my [é] files/a/loop").symlink_to("..")
    assert documents(TextFiles("my [é] files")) == ["c", "b", "d"]
    assert ".hidden" in caplog.text
    assert documents(TextFiles(["my [é] files/*.md", "my [é] files/[ab].txt"])) == ["d", "b"]
    with pytest.raises(FirthError, match="does not exist"):
        TextFiles("*.txt")


def test_pipe_can_be_read_more_than_once():
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=[TEXT]).start()
    source = TextFiles("pipe")
    assert documents(source) == documents(source) == LINES


@pytest.mark.parametrize("saved", [False, True])
def test_hugging_face_data_set(monkeypatch, saved):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(Path("hf").absolute()))
    import datasets

    if saved:
        splits = {"train": LINES, "validation": ["held"]}
        datasets.DatasetDict(
            {k: datasets.Dataset.from_dict({"text": v}) for k, v in splits.items()}
        ).save_to_disk("set")
    else:
        Path("set").mkdir()
        Path("set/train.jsonl").write_text(JSONL)
        Path("set/validation.jsonl").write_text('{"id": 0, "text": "held"}')
    source = HuggingFaceDataset("set", val_split="validation")
    assert (documents(source), [passage.text for passage in source.passages("val")]) == (LINES, ["held"])
    with pytest.raises(FirthError, match="nowhere"):
        documents(HuggingFaceDataset("set", split="nowhere"))


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(sorted(FORMS)), st.integers(0, 2000), st.integers(0, 40), st.binary(max_size=8))
def test_any_damage_gives_text_or_our_own_error(name, at, lost, noise):
    content = FORMS[name] if isinstance(FORMS[name], bytes) else FORMS[name].encode()
    at %= len(content)
    try:
        found = read(name, content[:at] + noise + content[at + lost :])
    except FirthError as error:
        found = [str(error)]
        assert name in found[0]
    assert all("\0" not in text and text.encode() for text in found)


@given(
    st.text("ab \n\u0301中。\xa0", max_size=60),
    st.lists(st.integers(0, 60)),
    st.integers(1, 9),
    st.sampled_from(["line", "paragraph", "file"]),
)
def test_any_cutting_into_blocks_gives_the_same_passages(text, cuts, size, document):
    edges = [0, *sorted(cuts), 60]
    blocks = [text[start:stop] for start, stop in pairwise(edges)]
    assert list(read_passages(blocks, size, document=document)) == list(
        read_passages([text], size, document=document)
    )


@pytest.mark.parametrize("size", [1, 2, 3, 7])
@pytest.mark.parametrize("name", ["utf16", "nfd", "excel.CSV", "a.jsonl"])
def test_any_size_of_read_gives_the_same_text(monkeypatch, name, size):
    monkeypatch.setattr("firth.io.reading._BLOCK", size)
    assert read(name, FORMS[name]) == LINES
