"""What 459d959 stored opens, gives the same answers, and resumes with the reading that it began with."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import firth
from firth.runs.claiming import new_run
from firth.storage import migrate
from tests.release.recipes import STOPPED_AT
from tests.release.recipes_459d959 import MISREAD_RUNS, RUNS, answers
from tests.release.test_stored import assert_same_to_rounding, leaves
from tests.support import firth_command, result_of

STORED = Path(__file__).parent / "stored" / "459d959"
ANSWERS = json.loads((STORED / "answers.json").read_text())
ALL = RUNS | MISREAD_RUNS


@pytest.fixture(autouse=True)
def _in_a_copy_with_an_empty_cache(_fresh_state, tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.setenv("FIRTH_CACHE", str(tmp_path / "cache"))


def assert_same_answers(name, model):
    assert leaves(answers(name, firth.load(model))) == pytest.approx(leaves(ANSWERS[name]), abs=1e-3)


@pytest.mark.parametrize("name", ALL)
def test_finished_run_gives_the_same_answers_and_is_saved_again(name):
    assert_same_answers(name, f"finished/{name}")
    firth.save(firth.load(f"finished/{name}"), "again")
    assert_same_answers(name, "again")


@pytest.mark.parametrize("name", ALL)
def test_stopped_run_resumes_to_the_released_result_without_its_init_from(name):
    shutil.rmtree("bert")
    shutil.rmtree("finished/skipgram/model" if name != "skipgram" else "finished/xlnet")
    shutil.rmtree("finished/skipgram/checkpoints")
    assert f"Resuming from step {STOPPED_AT}" in firth_command("resume", f"stopped/{name}").ok().err
    assert_same_to_rounding(f"stopped/{name}", f"finished/{name}")
    assert_same_answers(name, f"stopped/{name}")


@pytest.mark.parametrize(
    "name", ["pages", "items", "chinese", "missing", "masked", "regression", "multilabel"]
)
def test_ckpt_path_reads_the_data_as_its_checkpoint_did(name):
    firth_command("train", *ALL[name].split(), f"ckpt_path=stopped/{name}", "run_dir=again").ok()
    assert_same_answers(name, "again")


def test_earlier_reading_is_recorded_as_ordinary_settings():
    firth_command("resume", "stopped/chinese").ok()
    config = yaml.safe_load(Path("stopped/chinese/config.yaml").read_text())
    assert config["tokenizer"]["segment"] is False
    assert config["data"].items() >= {"format": "guess", "train_all_words": False}.items()
    assert json.loads(Path("stopped/chinese/run.json").read_text())["format_version"] == 3


def test_migration_that_was_cut_short_after_the_config_is_completed():
    path = Path("stopped/items/config.yaml")
    config = yaml.safe_load(path.read_text())
    marker = json.loads(path.with_name("run.json").read_text())
    for name, settings in migrate.run_settings(config, marker, False).items():
        config[name] |= settings
    path.write_text(yaml.safe_dump(config))
    firth_command("resume", "stopped/items").ok()
    assert_same_to_rounding("stopped/items", "finished/items")


def test_changed_corpus_is_still_refused():
    Path("items.txt").write_text("fruit1 fruit2\n" + Path("items.txt").read_text())
    assert "has changed" in firth_command("resume", "stopped/items").refusal()
    assert "another corpus" in firth_command("resume", "stopped/more_words").refusal()


def test_waiting_job_of_a_sweep_reads_the_data_as_its_siblings_did():
    firth_command("resume", "sweep/1").ok()
    firth_command("resume", "sweep").ok()
    assert_same_to_rounding("sweep/1", "finished/items")
    assert firth.load("sweep/2").words == firth.load("sweep/0").words
    assert result_of(Path("sweep/2"))["steps"] == 14
    assert len(firth.train(Path("items.txt"), min_count=1, val_fraction=0.1)) > len(firth.load("sweep/2"))


def test_next_trial_of_an_earlier_search_is_migrated_when_it_starts():
    sweep = json.loads(Path("sweep/sweep.json").read_text())
    config = yaml.safe_load(Path("sweep/2/config.yaml").read_text())
    trial = new_run(Path("trial"), "job", config, migrate.job_marker(sweep))
    firth_command("resume", trial.path).ok()
    assert firth.load("trial").words == firth.load("sweep/0").words
