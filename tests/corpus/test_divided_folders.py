import pytest

from firth import FirthError
from firth.corpus import TextFiles


@pytest.mark.parametrize("held_out", ["test.txt", "wiki.valid.txt", "dev.txt"])
def test_held_out_files_of_a_folder_are_not_trained_on_unasked(tmp_path, held_out):
    (tmp_path / "train.txt").write_text("some text\n")
    (tmp_path / held_out).write_text("other text\n")
    with pytest.raises(FirthError, match=f"{held_out} beside train.txt"):
        TextFiles(tmp_path)
    assert len(TextFiles(f"{tmp_path}/**").files) == 2
    assert len(TextFiles(tmp_path, format="guess").files) == 2
