"""Labelled files give what they mean, or a refusal that names the setting which decides."""

import json
import re
import shlex
from pathlib import Path

import datasets
import pandas as pd
import pytest
from torchmetrics.functional.text import squad

from firth import FirthError
from firth.evaluation.answers import match_and_f1
from firth.evaluation.entities import are_entity_tags, entities
from firth.finetune import Labelled
from firth.finetune.words import cut, units_of
from tests.support import firth_command


def table(labels, column="label", **settings):
    pd.DataFrame({"text": [f"film {n}" for n in range(len(labels))], column: labels}).to_csv(
        "a.csv", index=False
    )
    return Labelled("a.csv", val_fraction=0, **settings)


def labels_of(files, task=None):
    files.use_task(task or files.evident_task())
    return [row.label for row in files.store.train]


def read(task, name, content, labelled=True, **settings):
    Path(name).write_text(content, "utf-8")
    files = Labelled(name, **settings)
    files.use_task(task)
    return list(files.read("train", labelled=labelled))


@pytest.mark.parametrize("marker", ["NA", "N/A", "NaN", "nan", "null", "NULL", "None", "#N/A", "-1"])
def test_marker_of_a_missing_label_is_no_class(marker):
    labels = ["good", "bad", marker, "good"]
    with pytest.raises(FirthError, match=r"line 4, has no label.*data\.unlabelled=\["):
        labels_of(table(labels))
    assert labels_of(table(labels, unlabelled=[marker])) == ["good", "bad", "good"]
    assert labels_of(table(labels, unlabelled=[])) == labels


def test_minus_one_is_a_label_only_on_a_scale_that_has_it():
    assert labels_of(table([-1, 0, 1])) == ["-1", "0", "1"]
    assert labels_of(table([-1, 1, 1])) == ["-1", "1", "1"]
    assert labels_of(table([-2, -1, 0, 1, 2])) == ["-2", "-1", "0", "1", "2"]
    for labels in ([0, 1, -1, 2], [0.5, 1.25, -1, 2.75, 3.5, 4.25]):
        with pytest.raises(FirthError, match="line 4, has no label: '-1"):
            labels_of(table(labels))
    assert labels_of(table([0, 1, -1, 2], unlabelled=[-1])) == ["0", "1", "2"]


@pytest.mark.parametrize("odd", ["NA", "unknown", "?"])
def test_one_odd_cell_does_not_turn_scores_into_classes(odd):
    with pytest.raises(FirthError, match="line 5, has"):
        labels_of(table([0.1, 1.2, 2.3, odd, 3.4, 4.5], "score"))


SCALE = [n / 10 for n in range(51)] * 3


@pytest.mark.parametrize(
    ("labels", "column", "task"),
    [
        ([0, 1, 2] * 2, "label", "classes"),
        ([1, 2, 3, 4, 5], "rating", "classes"),
        (list(range(80)) * 2, "label", "classes"),
        ([0, 4] * 2, "label", "classes"),
        (["007", "012", "340"] * 2, "label", "classes"),
        (["Health, Beauty", "Home, Garden", "Toys"], "label", "classes"),
        (["spam", "not spam"], "label", "classes"),
        (SCALE, "label", "regression"),
        ([str(score).replace(".", ",") for score in SCALE], "label", "regression"),
        ([12.99, 250.5, 7.25, 1999.95, 43.1, 88.8], "target", "regression"),
        ([1.5, 35, 80, 95] * 2, "score", "regression"),
        (["['a', 'b']", "['a']"], "labels", "multilabel"),
        (["[0, 3]", "[1]"], "labels", "multilabel"),
        (["[a, b]", "[a]"], "labels", "multilabel"),
    ],
)
def test_task_that_the_labels_leave_no_doubt_of(labels, column, task):
    assert table(labels, column).evident_task() == task


@pytest.mark.parametrize(
    "labels",
    [
        [n for n in range(70) if n % 9 != 7] * 2,
        [10, 20, 40] * 2,
        list(range(1990, 2000)) * 2,
        [280.1, 311.9, 493.92, 530.81, 599.7, 715.9] * 4,
        [1.1, 1.2, 2.1, 2.2, 3.1, 3.2] * 4,
        ["0", "1", "2", "0,2", "1,2", "0,1", "1,3", "2,3"],
        ["3 17", "5", "17"],
        ["late", "lost", "late;lost"],
        ["late|lost", "lost|wet", "wet|late"],
        ["[0.1, 0.9, 0.2]", "[0.3, 0.7, 0.4]"],
    ],
)
def test_labels_that_allow_two_tasks_are_refused(labels):
    with pytest.raises(FirthError, match=r"model\.task="):
        table(labels).evident_task()


@pytest.mark.parametrize("labels", [list(range(101)) * 2, [1, 2, 4, 5] * 2])
def test_whole_numbers_that_are_called_scores_allow_two_tasks(labels):
    with pytest.raises(FirthError, match=r"model\.task="):
        table(labels, "score").evident_task()


@pytest.mark.parametrize(
    "markers", [[""], ["#N/A"], ["<NA>", "\\N", "?"], ["NA", "N/A", "", "null", "NaN", "-1"]]
)
def test_suggested_setting_works_as_it_is_printed(vectors_run, markers):
    labels = ["a", "b", *markers]
    pd.DataFrame({"text": ["fruit1"] * len(labels), "label": labels}).to_csv("a.csv", index=False)
    command = ["train", "model=classifier", "data.path=a.csv", f"init_from={vectors_run}", "debug=fast"]
    (setting,) = shlex.split(re.search(r"out with (\S+)\.", firth_command(*command).refusal())[1])
    assert f"Leaving out {len(markers)} unlabelled" in firth_command(*command, setting).ok().err


def test_unlabelled_rows_of_flags_can_be_left_out():
    Path("a.csv").write_text("text,a,b\nx,1,0\ny,-1,-1\nz,0,1\n")
    with pytest.raises(FirthError, match=r"line 3, has no label.*data\.unlabelled"):
        labels_of(Labelled("a.csv", label_column=["a", "b"]))
    assert labels_of(Labelled("a.csv", label_column=["a", "b"], unlabelled=[-1])) == [("a",), ("b",)]


def test_chosen_task_decides_how_the_labels_are_read():
    assert labels_of(table(["0,3", "1", "3 17"]), "multilabel") == [("0", "3"), ("1",), ("17", "3")]
    assert labels_of(table(["0,3", "1"]), "regression") == [0.3, 1]
    assert labels_of(table([280.1, 311.9] * 2), "classes") == ["280.1", "311.9"] * 2
    assert labels_of(table(["a, b|c", "c"], label_separators="|")) == [("a, b", "c"), ("c",)]


def test_printed_sets_and_tuples_are_lists_of_labels():
    cells = ["{'wet', 'lost'}", "{'wet'}", "('lost',)", "frozenset({'lost'})", "{wet,lost}", "set()", "NaN"]
    both = ("lost", "wet")
    assert labels_of(table(cells)) == [both, ("wet",), ("lost",), ("lost",), both, (), ()]


@pytest.mark.parametrize("hidden", [-1, "NA", None])
def test_test_file_with_hidden_labels_is_left_out(hidden):
    for name, labels in {"train": [0, 1, 0], "validation": [1], "test": [hidden] * 2}.items():
        Path(f"{name}.jsonl").write_text("\n".join(json.dumps({"sentence": "a", "label": n}) for n in labels))
    assert list(map(len, Labelled(".").store[:3])) == [3, 1, 0]


def with_class_names():
    rows = {"text": ["a", "b", "c"], "label": [1, 0, 1], "tokens": [["x", "y"]] * 3, "ner_tags": [[1, 0]] * 3}
    table = datasets.Dataset.from_dict(rows).cast_column("label", datasets.ClassLabel(names=["sad", "glad"]))
    return table.cast_column("ner_tags", datasets.Sequence(datasets.ClassLabel(names=["O", "B-LOC"])))


def test_parquet_keeps_the_names_of_its_classes():
    with_class_names().to_parquet("a.parquet")
    files = Labelled("a.parquet", val_fraction=0)
    assert labels_of(files) == ["glad", "sad", "glad"]
    assert [row.label for row in files.read("train", ["0", "1"])] == [
        "1",
        "0",
        "1",
    ]  # for a model with no names
    assert labels_of(files, "tags") == [("B-LOC", "O")] * 3


def test_folder_from_save_to_disk_gives_its_splits():
    table = with_class_names()
    datasets.DatasetDict(train=table, test=table.select([1])).save_to_disk("saved")
    datasets.load_from_disk("saved").map(lambda row: row)  # which leaves its own files there
    store = Labelled("saved", val_fraction=0).store
    assert (store.train, store.test) == (
        [(("a",), "glad"), (("b",), "sad"), (("c",), "glad")],
        [(("b",), "sad")],
    )
    assert Labelled("saved/train", val_fraction=0).store.train == store.train


def test_labelled_text_keeps_its_line_breaks():
    assert read("classes", "a.csv", 'text,label\n"if a:\n\tb",x\n')[0].texts == ("if a:\n\tb",)


SENTENCES = [
    (("Ines", "flew", "to", "Porto"), ("B-PER", "O", "O", "B-LOC")),
    (("Rain", "fell"), ("O", "O")),
    (("Bergen", "slept", "on"), ("B-LOC", "O", "O")),
]


def tagged(line, header="", end="\n"):
    return header + "".join(
        "".join(
            line.format(s=s, n=n, w=w, t=t, first=f"Sentence: {s}" * (n == 1)) + "\n"
            for n, (w, t) in enumerate(zip(*sentence, strict=True), 1)
        )
        + end
        for s, sentence in enumerate(SENTENCES)
    )


LAYOUTS = {
    "numbered.tsv": tagged("{n}\t{w}\t{t}"),
    "numbered with spaces.conll": tagged("{n} {w} X {t}"),
    "numbered with no blank lines.tsv": tagged("{n}\t{w}\t{t}", end=""),
    "header.tsv": tagged("{w}\t{t}", "Word\tTag\n"),
    "header with spaces.txt": tagged("{w} {t}", "token label\n\n"),
    "unknown header.tsv": tagged("{w}\t{t}", "Wort\tEtikett\n"),
    "header in another order.tsv": tagged("{t}\tX\t{w}", "ner\tlemma\ttoken\n"),
    "word rows.tsv": tagged("{s}\t{w}\t{t}", "sentence_id\twords\tlabels\n", end=""),
    "word rows with no header.tsv": tagged("{s}\t{w}\t{t}", end=""),
    "word rows with an unknown id.tsv": tagged("{s}\t{w}\t{t}", "Satz\tword\ttag\n", end=""),
    "quoted.tsv": tagged('{n}.0\t"{w}"\t"{t}"'),
    "documents.csv": tagged("{s},0,{w},{t}", "doc_id,sent_id,token,tag\n", end=""),
    "documents.tsv": tagged("d{s}\t0\t{w}\t{t}", "doc_id\tsent_id\ttoken\ttag\n", end=""),
    "comments.conll": tagged("{w} _ _ {t}", "# id a1\tdomain=en\n", end="\n# id b2\tdomain=en\n"),
    "doubled line ends.csv": tagged("{s},{w},{t}\n", "sentence_id,word,tag\n\n", end=""),
    "lists.csv": "tokens,tags\n\n" + "".join(f'"{list(w)}","{list(t)}"\n\n' for w, t in SENTENCES),
    "both numbers.tsv": tagged("{s}\t{n}\t{w}\t{t}", end=""),
    "word rows.csv": tagged("{s},{w},{t}", "sentence_id,word,tag\n", end=""),
    "id on the first word.csv": tagged("{first},{w},X,{t}", "Sentence #,Word,POS,Tag\n", end=""),
    "blank rows.csv": tagged("{w},{t}", "word,tag\n", end=",\n"),
    "word rows.jsonl": tagged('{{"sentence_id": {s}, "word": "{w}", "tag": "{t}"}}', end=""),
    "tag first.bio": tagged("{t}\t{w}"),
    "sentences.tsv": "text\ttags\n" + "".join(f"{' '.join(w)}\t{' '.join(t)}\n" for w, t in SENTENCES),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_of_a_tagged_file_is_recognised(name):
    assert read("tags", name, LAYOUTS[name]) == SENTENCES
    assert [row.texts for row in read("tags", name, LAYOUTS[name], False)] == [w for w, _ in SENTENCES]


def test_parts_of_speech_that_may_come_first_are_refused():
    content = "NOUN rain\nVERB fell\n\nNOUN snow\nVERB came\n"
    with pytest.raises(FirthError, match=r"data\.column and data\.label_column"):
        read("tags", "a.conll", content)
    assert read("tags", "a.conll", content, column=2, label_column=1)[1] == (
        ("snow", "came"),
        ("NOUN", "VERB"),
    )


@pytest.mark.parametrize(
    ("content", "setting"),
    [
        ("0\tRain\tO\n5\tin\tO\n8\tOslo\tB-LOC\n", "column"),
        ("1-1\tRain\tO\n1-2\tin\tO\n1-3\tOslo\tB-LOC\n", "column"),
        ("1\tOslo\tB-ORG\tB-LOC\n2\tPost\tI-ORG\tO\n3\tBergen\tB-LOC\tO\n", "label_column"),
    ],
)
def test_file_in_which_two_columns_could_serve_is_refused(content, setting):
    with pytest.raises(FirthError, match=rf"Set data\.{setting} to the number"):
        read("tags", "a.tsv", content)


def test_word_that_looks_like_a_list_stays_a_word():
    assert read("tags", "a.csv", "sent_id,word,tag\n0,see,O\n0,[1],O\n")[0].texts == ("see", "[1]")


def test_words_that_are_numbers_stay_words():
    assert read("tags", "a.conll", "1 B-N\n2 I-N\n\n1 B-N\n")[0].texts == ("1", "2")


@pytest.mark.parametrize("separator", [" ", "\t"])
@pytest.mark.parametrize("space", [" ", "\u3000"])
def test_token_may_be_a_space(separator, space):
    content = "".join(
        f"{w}{separator}{t}\n" for w, t in zip(f"A{space}B", ["B-X", "I-X", "I-X"], strict=True)
    )
    assert read("tags", "a.txt", content) == [(("A", " ", "B"), ("B-X", "I-X", "I-X"))]


@pytest.mark.parametrize("inside", ["M", "I"])
def test_bmes_and_bioes_tags_mark_entities(inside):
    tags = ["B-LOC", f"{inside}-LOC", "E-LOC", "S-LOC", "O", "B-PER", "E-PER"]
    assert are_entity_tags(tags)
    assert list(entities(tags)) == [("LOC", 0, 3), ("LOC", 3, 4), ("PER", 5, 7)]


@pytest.mark.parametrize(
    ("training", "text", "tokens"),
    [
        (["to", "Oslo"], "London/Paris,Rome—Bonn (Ines's)", "London / Paris , Rome — Bonn ( Ines 's )"),
        (
            ["to", "Oslo"],
            "1/2 of 1,000 at http://a.b/c well-known",
            "1/2 of 1,000 at http://a.b/c well-known",
        ),
        (["年", "2"], "在2031年 AB", "在 2 0 3 1 年 A B"),
        (["北京", "是"], "北京是中国的首都。", "北京 是 中国 的 首都 。"),
    ],
)
def test_string_is_cut_as_the_training_data_was(training, text, tokens):
    assert cut(text, units_of(training)) == tokens.split()


CONTEXT = "The start was late, so the art was gone, and the art stayed gone."
QUESTION = {"question": "What?", "answers": [{"text": "art", "answer_start": 49}]}
PARAGRAPH = {"context": CONTEXT, "qas": [QUESTION]}


@pytest.mark.parametrize(
    ("name", "content", "start"),
    [
        ("a.csv", f'context,question,answer,answer_start\n"{CONTEXT}",What?,art,49\n', 49),
        (
            "a.jsonl",
            json.dumps({"context": CONTEXT, "question": "What?", "answer": "art", "answer_start": 49}),
            49,
        ),
        ("a.csv", f'context,question,answer\n"{CONTEXT}",What?,art\n', 27),
        ("a.json", json.dumps([PARAGRAPH], indent=1), 49),
        ("a.json", json.dumps([{"title": "A", "paragraphs": [PARAGRAPH]}]), 49),
        ("a.jsonl", json.dumps(PARAGRAPH) + "\n", 49),
    ],
)
def test_answer_is_found_where_the_file_says(name, content, start):
    assert read("answers", name, content) == [(("What?", CONTEXT), ((start, "art"),))]


def test_reference_that_is_not_in_the_context_is_kept_for_scoring():
    answers = [{"text": "the artwork", "answer_start": -1}, *QUESTION["answers"]]
    (row,) = read("answers", "a.json", json.dumps([PARAGRAPH | {"qas": [QUESTION | {"answers": answers}]}]))
    assert row.label == ((49, "art"), (-1, "the artwork"))


@pytest.mark.parametrize("guess", ["", "the", "cat", "1914–1918", "“a cat”", "The cat's"])
@pytest.mark.parametrize("truth", ["the", "a cat", "1914-1918", "cats"])
def test_answer_is_scored_as_by_torchmetrics_copy_of_squads_script(guess, truth):
    target = {"answers": {"answer_start": [0], "text": [truth]}, "id": "1"}
    theirs = squad({"prediction_text": guess, "id": "1"}, target)
    assert match_and_f1(guess, [truth]) == pytest.approx(
        [float(theirs[name]) / 100 for name in ("exact_match", "f1")]
    )


@pytest.mark.parametrize(
    ("truths", "score"), [([], 1), (["the"], 1), (["cat"], 0), (["the", "cat"], 0), ([".", "cat"], 0)]
)
def test_empty_answer_is_right_only_if_no_reference_has_a_word(truths, score):
    assert match_and_f1("", truths) == (score, score)
