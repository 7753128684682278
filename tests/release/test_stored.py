"""What users stored with a release opens, gives the same answers, and resumes."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import firth
from firth.runs import read_runs
from firth.runs.planning import plan
from tests.release.recipes import MISREAD_RUNS, RUNS, STOPPED_AT, TEXTS, answers, upgraded
from tests.support import firth_command, history_of, result_of

STORED = Path(__file__).parent / "stored" / "05fe381"
ANSWERS = json.loads((STORED / "answers.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_copy_with_an_empty_cache(_fresh_state, tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("FIRTH_CACHE", str(tmp_path / "cache"))
    for program in tmp_path.glob("extending/*.py"):
        program.write_text(upgraded(program.read_text()))
    monkeypatch.syspath_prepend(tmp_path / "extending")


def leaves(tree):
    parts = tree.values() if isinstance(tree, dict) else tree
    return [leaf for part in parts for leaf in leaves(part)] if isinstance(tree, dict | list) else [tree]


def assert_same_answers(name, model):
    """The release could fill a gap with spaces alone. Its other fillings move up."""
    found, expected = answers(name, firth.load(model, trust_code=name == "prefix")), ANSWERS[name]
    if "fill" in expected:
        kept = [own for own in expected["fill"] if own[0].split() != ["tool1", "tool3"]]
        found, expected = found | {"fill": found["fill"][: len(kept)]}, expected | {"fill": kept}
        assert kept
    assert leaves(found) == pytest.approx(leaves(expected), abs=1e-3)


def assert_same_to_rounding(run, released):
    """Another processor adds in another order. A difference of float32 logarithms resolves only about 1e-6."""
    run, released = Path(run), Path(released)
    ours, theirs = ([*history_of(folder), result_of(folder)] for folder in (run, released))
    for row, expected in zip(ours, theirs, strict=True):
        timeless = {name: value for name, value in expected.items() if "second" not in name}
        assert {name: row[name] for name in timeless} == pytest.approx(timeless, rel=2e-4, abs=1e-6)
    weights = (load_file(folder / "model" / "model.safetensors") for folder in (run, released))
    torch.testing.assert_close(*weights, rtol=0, atol=2e-4)


def test_no_path_of_a_machine_is_stored():
    files = [path for path in STORED.rglob("*") if path.is_file()]
    assert len(files) > 100
    assert not [
        path for path in files for root in (b"/tmp/", b"/home/", b"/root/") if root in path.read_bytes()
    ]


@pytest.mark.parametrize("name", RUNS)
def test_finished_run_gives_the_same_answers(name):
    assert_same_answers(name, f"finished/{name}")


def test_exported_folder_gives_the_same_scores():
    scores = [score.log_prob for score in firth.load("exported").score(TEXTS)]
    assert scores == pytest.approx(ANSWERS["xlnet"]["score"], abs=1e-3)


@pytest.mark.parametrize("name", RUNS)
def test_stopped_run_resumes_to_the_released_result(name):
    outcome = firth_command("resume", f"stopped/{name}", *["--trust-code"] * (name == "prefix")).ok()
    assert f"Resuming from step {STOPPED_AT}" in outcome.err
    assert_same_to_rounding(f"stopped/{name}", f"finished/{name}")


@pytest.mark.parametrize("name", RUNS)
def test_released_command_gives_the_released_losses(name):
    released = {"skipgram": ["model.lr=0.025"], "cbow": ["model.optimizer=adam"]}  # the defaults of that time
    released |= {name: ["experiment=paper", "loader.shuffle=false"] for name in ("xlnet", "prefix")}
    released |= {name: [*released[name], "model.share_noise=false"] for name in ("skipgram", "cbow")}
    released["probe"] = ["model.sparse=false"]
    firth_command("train", *RUNS[name].split(), *released.get(name, []), "run_dir=again").ok()
    assert_same_to_rounding("again", f"finished/{name}")


def test_stopped_sweep_resumes():
    finished = result_of(Path("sweep/0"))
    table = firth_command("resume", "sweep").ok().out
    assert [f"seed={seed}" in table for seed in range(3)] == [True] * 3
    assert result_of(Path("sweep/0")) == finished
    assert_same_to_rounding("sweep/1", "finished/skipgram")
    assert sum(group.score("val/nll").runs for group in read_runs("sweep")) == 3


def test_report_covers_released_runs():
    firth_command("report", *Path("finished").iterdir(), "stopped/xlnet", "sweep", "-o", "all.html").ok()
    page = Path("all.html").read_text()
    assert f"{result_of(Path('finished/xlnet'))['val/gap_nll']:.3f}" in page
    assert "Attention masks" in page


@pytest.mark.parametrize("name", RUNS)
def test_released_checkpoint_is_a_model(name):
    """It holds no tokenizer, so that comes from the run's model, its init_from or its corpus."""
    kept = "best" if name in ("classifier", "probe") else "last"
    shutil.copy(f"finished/{name}/checkpoints/{kept}.ckpt", f"stopped/{name}/checkpoints/last.ckpt")
    for model in (f"finished/{name}/checkpoints/{kept}.ckpt", f"stopped/{name}"):
        assert_same_answers(name, model)


@pytest.mark.parametrize("name", ["cbow", "xlnet"])
def test_new_run_goes_on_from_a_released_checkpoint(name):
    firth_command("train", *RUNS[name].split(), f"ckpt_path=stopped/{name}", "run_dir=again").ok()
    weights = (load_file(f"{run}/model/model.safetensors") for run in ("again", f"finished/{name}"))
    torch.testing.assert_close(*weights, rtol=0, atol=2e-4)


@pytest.mark.parametrize("name", MISREAD_RUNS)
def test_stopped_run_keeps_the_tokens_and_labels_that_are_now_read_otherwise(name):
    firth_command("train", *MISREAD_RUNS[name].split(), "run_dir=new").ok()  # it fills the same cache
    firth_command("resume", f"stopped/{name}").ok()
    assert_same_to_rounding(f"stopped/{name}", f"finished/{name}")
    old, resumed, new = map(firth.load, (f"finished/{name}", f"stopped/{name}", "new"))
    if name == "labels":
        assert (resumed.labels, new.labels) == (["1", "1.0", "No", "label", "no"], ["1", "No"])
    else:
        assert old.tokens("co\xadoperation") == resumed.tokens("co\xadoperation") == ["co", "operation"]
        assert new.tokens("co\xadoperation") == ["cooperation"]
        assert {"shall", "New York"} <= set(new.words) - set(resumed.words)


def test_ckpt_path_keeps_the_default_length_of_its_checkpoint():
    (job,), *_ = plan(["model=xlnet", "ckpt_path=stopped/xlnet"])
    assert job.config["model"]["default_steps"] == 2000


def test_ckpt_path_keeps_the_tokens_of_its_checkpoint():
    settings = MISREAD_RUNS["words"].split()
    firth_command("train", *settings, "ckpt_path=stopped/words", "run_dir=new").ok()
    assert firth.load("new").words == firth.load("finished/words").words


def test_edit_to_the_model_of_a_stopped_run_is_refused():
    config = Path("stopped/skipgram/config.yaml")
    config.write_text(config.read_text().replace("window: 5", "window: 6"))
    assert "model.window was 5 and is 6" in firth_command("resume", "stopped/skipgram").refusal()
