from contextlib import suppress

import numpy as np
import pytest
import torch
from gensim.models import KeyedVectors
from gensim.test.utils import datapath
from hypothesis import given
from hypothesis import strategies as st

from firth import FirthError, WordVectors
from firth.evaluation.metrics import Ratio, WordScores
from firth.evaluation.sets import analogy_sets, similarity_sets


@pytest.fixture(scope="module")
def both():
    """Vectors that solve some of the analogies, for some of the words, with a few in two spellings."""
    random = np.random.default_rng(0)
    table = {}
    for section in analogy_sets("google")[0].sections.values():
        offset = random.normal(size=24)
        for a, b, *_ in section:
            table.setdefault(a, random.normal(size=24))
            table.setdefault(b, table[a] + offset + random.normal(0, 0.8, 24))
    others = [word for pair in similarity_sets("ws353")[0].pairs for word in pair[:2]]
    for word in [*others, *(f"filler{n}" for n in range(2000))]:
        table.setdefault(word, random.normal(size=24))
    table |= {word.upper(): table[word] + random.normal(0, 0.1, 24) for word in list(table)[:900:9]}
    words = random.permutation(list(table))[:-700].tolist()
    ours, theirs = WordVectors(words, np.array([table[word] for word in words])), KeyedVectors(24)
    theirs.add_vectors(words, ours.vectors)
    return ours, theirs


def test_similarity_equals_gensims(both):
    ours = both[0].evaluate(similarity="WS-353")["similarity"]["wordsim353"]
    _, spearman, unknown = both[1].evaluate_word_pairs(datapath("wordsim353.tsv"))
    assert (ours["spearman"], ours["coverage"]) == pytest.approx((spearman.statistic, 1 - unknown / 100))


@pytest.mark.parametrize("top", [300_000, 1500])
def test_analogies_equal_gensims_in_every_section(both, top):
    ours = both[0].evaluate(analogies="google", top_words=top)["analogies"]["google"]
    accuracy, sections = both[1].evaluate_word_analogies(datapath("questions-words.txt"), restrict_vocab=top)
    assert 0.1 < accuracy < 0.9
    assert ours["3cosadd"] == pytest.approx(accuracy)
    for section in sections[:-1]:
        row = ours["sections"][section["section"]]
        assert row["covered"] == len(section["correct"] + section["incorrect"])
        assert round(row["3cosadd"] * row["covered"]) == len(section["correct"])


def test_3cosmul_equals_gensims(tmp_path):
    random = np.random.default_rng(0)
    words, theirs = [f"w{n}" for n in range(2500)], KeyedVectors(8)
    theirs.add_vectors(words, random.normal(size=(2500, 8)))
    questions = [random.choice(words, 3, replace=False).tolist() for _ in range(100)]
    lines = [f"{a} {b} {c} {theirs.most_similar_cosmul([b, c], [a])[0][0]}\n" for a, b, c in questions]
    (tmp_path / "set.txt").write_text("".join(lines))
    ours = WordVectors(words, theirs.vectors).evaluate(analogies=tmp_path / "set.txt")["analogies"]["set"]
    assert ours["3cosadd"] < ours["3cosmul"] == 1


def test_queries_equal_gensims(both):
    ours, theirs = both
    a, b, c = ours.words[:3]
    for mine, expected in [
        (ours.similar(a), theirs.most_similar(a)),
        (ours.analogy(a, b, c), theirs.most_similar([b, c], [a])),
    ]:
        assert [near.word for near in mine] == [word for word, _ in expected]
        assert dict(mine) == pytest.approx(dict(expected), abs=1e-6)


def test_uncovered_set_has_no_score():
    scores = WordVectors(["x", "y"], np.eye(2)).evaluate()
    assert scores["similarity"]["wordsim353"] == {"spearman": None, "coverage": 0, "covered": 0, "total": 353}
    assert scores["analogies"]["google"]["3cosadd"] is None


@pytest.mark.parametrize(
    "text",
    [
        "a b 1.5\nc d 2",
        "# note\r\nw1,w2,score\r\na,b,1.5\r\nc,d,2\r\n",
        "w1\tw2\tPOS\ts\na\tb\tN\t1.5\nc\td\tV\t2\n",
        "Word 1;Word 2;Human (mean)\n;;\na;b;1,5\nc;d;2\n",
        ',word1,word2,similarity\n0,"a",b,1.5\n1,c,d,2\n',
        "Title,,\nid,word1,word2,score\n101,a,b,1.5\n102,c,d,2\n",
        "a b 1,5\nc d 2",
        "word1\tword2\tPOS\tSimLex999\tconc(w1)\na\tb\tA\t1.5\t2.7\nc\td\tN\t2\t4\n",
    ],
)
def test_similarity_set_reads_in_any_common_layout(tmp_path, text):
    (tmp_path / "set").write_text(text)
    assert similarity_sets(tmp_path / "set")[0].pairs == [("a", "b", 1.5), ("c", "d", 2)]


@pytest.mark.parametrize(
    "text", [": x\r\na b c 中\r\n", "# note\n: x\na\tb\tc\t中", "word1,word2,word3,word4\n: x,,,\na, b,c,中"]
)
def test_analogy_set_reads_in_any_common_layout(tmp_path, text):
    (tmp_path / "set").write_text(text)
    assert analogy_sets(tmp_path / "set")[0].sections == {"x": [("a", "b", "c", "中")]}


@given(
    st.sampled_from([similarity_sets, analogy_sets]),
    st.binary(max_size=30) | st.text('a1,;"\t \n:').map(str.encode),
)
def test_any_bytes_give_a_set_or_our_own_error(tmp_path_factory, read, content):
    (path := tmp_path_factory.mktemp("sets") / "set").write_bytes(content)
    with suppress(FirthError):
        assert read(path)[0].name == "set"


@pytest.mark.parametrize(
    ("read", "text"), [(similarity_sets, "a b 1\nc d\n"), (analogy_sets, ": x\na b c\n")]
)
def test_bad_line_of_a_set_is_named(tmp_path, read, text):
    (tmp_path / "set").write_text(text)
    with pytest.raises(FirthError, match="line 2"):
        read(tmp_path / "set")


@pytest.mark.parametrize("score", ["NaN", "inf", "n/a", "#DIV/0!", "about 7", "high", ""])
def test_first_pair_without_a_score_is_not_taken_for_a_header(tmp_path, score):
    (tmp_path / "set").write_text(f"a,b,{score}\nc,d,2\n")
    with pytest.raises(FirthError, match="line 1"):
        similarity_sets(tmp_path / "set")


def test_ratio_counts_past_float32():
    ratio = Ratio()
    for total, count in [(0, 2**24), *[(torch.tensor(1.0), 1)] * 100]:
        ratio.update(total, count)
    assert ratio.compute().item() == 100 / (2**24 + 100)


@pytest.mark.parametrize(("names", "scored"), [(None, False), ("wordsim353", True)])
def test_default_set_that_the_corpus_hardly_meets_gets_no_score(names, scored):
    (metric := WordScores(names, [])).update(["tiger", "cat", "book", "paper"], torch.randn(4, 3))
    scores = metric.compute()
    assert ("wordsim353/spearman" in scores, scores["wordsim353/coverage"]) == (
        scored,
        pytest.approx(3 / 353),
    )


@pytest.mark.parametrize(
    "content",
    [
        "word1,word2,freq,score\nwar,peace,3,2.5\nthree,navy,400,0.4\n",
        "word1,word2,sd (score),mean\nwar,peace,3,2.5\nthree,navy,400,0.4\n",
        "score,word1,word2\n2.5,war,peace\n0.4,three,navy\n",
        "1,war,peace,2.5\n2,three,navy,0.4\n",
        "n,word1,word2,score\n1,war,peace,2.5\n2,three,navy,0.4\n",
    ],
)
def test_score_is_found_among_other_columns(tmp_path, caplog, content):
    (tmp_path / "set").write_text(content)
    assert similarity_sets(tmp_path / "set")[0].pairs == [("war", "peace", 2.5), ("three", "navy", 0.4)]
    assert not caplog.text


@pytest.mark.parametrize(
    "content",
    ["word1,word2,x,y\nwar,peace,2.5,3\nthree,navy,0.4,400\n", "war peace 2.5 3\nthree navy 0.4 400\n"],
)
def test_score_is_not_guessed_among_unnamed_columns(tmp_path, content):
    (tmp_path / "set").write_text(content)
    with pytest.raises(FirthError, match="several columns of numbers"):
        similarity_sets(tmp_path / "set")
