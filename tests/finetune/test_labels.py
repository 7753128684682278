"""Labels as people save them give the classes that they mean."""

from collections import Counter
from pathlib import Path

import pytest

from firth import FirthError
from firth.finetune import Labelled
from tests.support import zipped


def table(*labels):
    return "text,label\n" + "".join(f"film {n},{label}\n" for n, label in enumerate(labels))


def classes(content, name="a.csv", **settings):
    Path(name).write_text(content)
    return Counter(row.label for row in Labelled(name, val_fraction=0, **settings).store.train)


def test_table_whose_texts_are_all_empty_is_refused():
    with pytest.raises(FirthError, match="Every text"):
        classes("text,label\n,good\n ,bad\n")


def test_spellings_of_a_label_are_one_class_with_a_notice(caplog):
    assert classes(table("1.0", "0.0", 1, 0)) == {"1": 2, "0": 2}
    cased = table("Good", "bad", "good", "BAD", "good")
    assert classes(cased) == {"good": 3, "bad": 2}
    assert "'Good' as 'good'" in caplog.text
    assert len(classes(cased, merge_labels=False)) == 4
    assert len(classes(table("3.1", "3.10"))) == 2


def test_held_out_labels_take_the_spelling_of_the_training_data():
    Path("dev.csv").write_text(table("GOOD", "1.00"))
    Path("train.csv").write_text(table("good", 1))
    assert [row.label for row in Labelled(".").store.val] == ["good", "1"]


def test_repeated_header_is_no_row():
    assert classes(table("a", "b") + table("b", "a")) == {"a": 2, "b": 2}


def test_format_of_fasttext():
    Path("a.txt").write_text("__label__pos a fine, warm film\n\nvery dull __label__neg\n")
    assert list(Labelled("a.txt").read("train")) == [(("a fine, warm film",), "pos"), (("very dull",), "neg")]
    with pytest.raises(FirthError, match="line 2, has no label"):
        classes("__label__a one\ntwo\n", "a.txt")


def test_file_that_a_folder_leaves_out_is_named(caplog):
    Path("train_reviews.csv").write_text(table("a", "b"))
    Path("bus_reviews.csv").write_text(table("a", "b", "b"))
    assert len(Labelled(".", val_fraction=0).store.train) == 2
    assert "leaving out bus_reviews.csv" in caplog.text
    assert len(Labelled("*.csv", val_fraction=0).store.train) == 5


def test_labels_are_listed_and_scores_are_remarked_on(caplog):
    classes(table(1, 2, 3, 4, 5, 5))
    assert "Labels: '5' (2), '1' (1)" in caplog.text
    assert "continuous" not in caplog.text
    classes(table(*[n / 10 for n in range(51)] * 2))
    assert "continuous" in caplog.text


def test_test_file_without_labels_is_left_out(caplog):
    Path("train.csv").write_text(table("a", "b"))
    Path("test.csv").write_text("id,text\n1,film\n")
    assert Labelled(".", val_fraction=0).store.test == []
    assert "has no labels" in caplog.text


@pytest.mark.parametrize(
    "names", [("train.csv", "test.csv"), ("all.csv", "dev.csv"), ("train/a.csv", "test/a.csv")]
)
def test_held_out_file_among_the_training_data_is_refused(names):
    Path("a.zip").write_bytes(zipped({names[0]: table("a", "b"), names[1]: table("b")}))
    with pytest.raises(FirthError, match=f"{names[1]} would be trained on"):
        _ = Labelled("a.zip").store
    assert len(Labelled("a.zip", val_fraction=0, detect_layout=False).store.train) == 3


def test_list_in_a_cell_is_its_tokens():
    Path("a.csv").write_text("text,label\n\"['a', 'fine film']\",pos\n")
    assert list(Labelled("a.csv").read("train")) == [(("a fine film",), "pos")]
