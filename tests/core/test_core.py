from pathlib import Path

import pytest

from firth import FirthError
from firth.config.instantiation import instantiate
from firth.core import checks, random
from firth.io.atomic import atomic_file, atomic_folder
from firth.io.formats import check_stamp, stamp
from firth.word2vec import CBOW
from tests.support import firth_command, python_process


def test_failed_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")

    def write():
        with atomic_file(path) as file:
            file.write(b"half")
            raise OSError(28, "No space left on device")

    with pytest.raises(FirthError, match=r"file: No space left"):
        write()
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("file", "old")]


def test_folder_with_content_is_never_replaced(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "mine").write_text("kept")
    with pytest.raises(FirthError), atomic_folder(tmp_path / "model") as stage:
        (stage / "new").write_text("new")
    assert [p.name for p in tmp_path.rglob("*")] == ["model", "mine"]


def test_keys_are_stable_and_differ_by_purpose():
    assert (
        len({random.key(0, "a", 1), random.key(0, "a", 2), random.key(1, "a", 1), random.key(0, "b", 1)}) == 4
    )
    assert random.generator(3, "a").random() == random.generator(3, "a").random()


@pytest.mark.parametrize("value", [True, "3", 2.5, 0, None, float("nan")])
def test_integer_check_refuses_lookalikes(value):
    with pytest.raises(FirthError, match=r"model\.dim"):
        checks.integer("model.dim", value)


def test_format_from_the_future_is_refused():
    with pytest.raises(FirthError, match="Upgrade Firth"):
        check_stamp("firth-model", stamp("firth-model") | {"format_version": 99}, "model.json")


def test_description_makes_the_same_object_again():
    description = CBOW(dim=7, input_gradient="divided").describe()
    assert description["_target_"] == "firth.word2vec.CBOW"
    again = instantiate("model", description)
    assert (again.dim, again.input_gradient, again.approximation.noise_words) == (7, "divided", 5)


@pytest.mark.parametrize("target", ["os.system", "firth.io.atomic.Path", "firthy.corpus.WordTokenizer"])
def test_stored_name_cannot_run_foreign_code(target):
    with pytest.raises(FirthError, match="--trust-code"):
        instantiate("model", {"_target_": target})


def test_a_run_imports_no_more_of_torchmetrics_until_it_is_asked_for(clusters):
    program = """
import sys
from firth.cli.main import main
main(["train", "data=text", f"data.path={sys.argv[1]}", "trainer.max_steps=2", "run_dir=run"])
assert not (heavy := {"transformers", "scipy.signal", "torchmetrics.functional"} & set(sys.modules)), heavy
import torch
from torchmetrics.functional.classification import binary_accuracy
from torchmetrics import Accuracy, Metric
assert isinstance(metric := Accuracy("binary"), Metric)
assert metric(*torch.eye(2)) == binary_accuracy(*torch.eye(2)) == 0
"""
    python_process("-c", program, clusters).ok()
    firth_command("train", "data=text", f"data.path={clusters}", "trainer.max_steps=2", "run_dir=inline").ok()
    assert len({Path(run, "model", "vocabulary.json").read_text() for run in ("run", "inline")}) == 1
