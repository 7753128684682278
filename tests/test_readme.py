"""The README's commands run as written, with shorter training. Its links, and the manual's, lead somewhere."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.published.tiny import saved
from tests.support import firth_command, result_of, write_labelled

ROOT = Path(__file__).parents[1]
BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
COMMANDS = [shlex.split(line, comments=True) for block in BLOCKS for line in block.splitlines()]
SMALLER = ["trainer.max_steps=4", "loader.val_tokens=256"]


def test_make_commands_install_and_then_run():
    targets = [words[1] for words in COMMANDS if words[0] == "make"]
    assert targets == ["train", "test"]
    assert {words[0] for words in COMMANDS} == {"make", "pip", "firth"}
    for target, program in zip(targets, ["firth train", "pytest"], strict=True):
        command = ["make", "--dry-run", "--always-make", "--no-print-directory", target]
        *before, last = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
        assert any("pip install" in line for line in before)
        assert last.startswith(f".venv/bin/{program}")


def shortened(words):
    return words + (SMALLER[: 1 if "model=classifier" in words else 2] if words[0] == "train" else [])


def test_commands_work_in_their_order(monkeypatch):
    Path("corpus.txt").write_text("the treaty with france and the war with spain\n" * 500)
    for name in ("train.csv", "test.csv", "new.csv", "reviews.csv", "new_reviews.csv"):
        write_labelled(Path(name), rows=20)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: saved("bert", ""))
    commands = [words[1:] for words in COMMANDS if words[0] == "firth" and "-m" not in words]
    outputs = {words[0]: firth_command(*shortened(words)).ok().out for words in commands}
    assert len(outputs["predict"].splitlines()) == 20
    assert Path("labelled.csv").read_text().startswith("text,label,predicted_label,probability\n")
    assert "spain" in outputs["similar"]
    assert "of the United" in outputs["fill"]
    assert Path("vectors.txt").read_text().startswith("7 100\n")


@pytest.mark.matrix
@pytest.mark.parametrize("jobs", [1, 2])
def test_sweep_works(jobs):
    (words,) = [words[1:] for words in COMMANDS if "-m" in words]
    fewer = [",".join(word.split(",")[: jobs if word.startswith("model") else 1]) for word in words]
    firth_command(*fewer, *SMALLER).ok()
    assert [result_of(path.parent)["steps"] for path in Path("runs").rglob("result.json")] == [4] * jobs


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.stem
)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings], name
