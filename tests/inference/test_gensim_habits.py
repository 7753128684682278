"""What a user of gensim tries without reading the manual."""

import copy

import numpy as np
import pytest
from gensim.models import Word2Vec

import firth
from firth import FirthError, WordVectors

QUICK = {"dim": 16, "epochs": 1, "analogies": [], "similarity": []}
ITEMS = WordVectors(["30", "1", "-2", "unknown"], np.eye(4))
WORDS = WordVectors(["the", "New York", "0", "police"], np.eye(4))


def test_number_is_an_id_or_a_row_and_never_both():
    assert [number in ITEMS for number in (30, 1, -2, 0, 2)] == [True, True, True, False, False]
    assert ITEMS[1].argmax() == ITEMS["1"].argmax() == 1
    assert (WORDS[0].argmax(), WORDS["0"].argmax(), 4 in WORDS) == (0, 2, False)


def test_embed_takes_lists_of_words():
    assert WORDS.embed([["the", "New York", "zork"], "police", []]).tolist() == [
        [0.5, 0.5, 0, 0],
        [0, 0, 0, 1],
        [0] * 4,
    ]
    assert ITEMS.embed([np.array([30, 1, 0])]).tolist() == [[0.5, 0.5, 0, 0]]
    with pytest.raises(FirthError, match="must be a string"):
        WORDS.embed([None])


@pytest.mark.parametrize(("name", "advice"), [("save", "firth.save"), ("n_similarity", "to_gensim")])
def test_missing_method_names_its_equivalent(name, advice):
    with pytest.raises(AttributeError, match=advice):
        getattr(copy.deepcopy(WORDS), name)


def test_gensims_objects_in_other_places():
    model = Word2Vec([["the", "police", "0"]], vector_size=4, min_count=1)
    assert WORDS.align(model).words == WORDS.words
    with pytest.raises(FirthError, match="converts gensim's"):
        firth.save(model, "folder")
    with pytest.raises(FirthError, match="no words"):
        firth.load(Word2Vec())


def test_corpus_file_is_split_at_spaces(tmp_path):
    (tmp_path / "a.txt").write_text("The police said.\n" * 50 + "once\n")
    vectors = firth.train(corpus_file="a.txt", min_count=0, val_fraction=0, **QUICK)
    assert vectors.words == ["The", "police", "said.", "once"]


@pytest.mark.parametrize(
    ("settings", "advice"), [({"min_alpha": 0}, "floor"), ({"model": "fasttext"}, "subwords")]
)
def test_keyword_with_no_equal_gets_advice(settings, advice):
    with pytest.raises(FirthError, match=advice):
        firth.train(["a b"], **settings)


def test_capitals_beside_a_lower_case_model_are_pointed_out(vectors_run, caplog):
    firth.train([["Fruit1", "fruit2"]] * 50, init_from=vectors_run, **QUICK)
    assert "has 'fruit1', and the token 'Fruit1'" in caplog.text
