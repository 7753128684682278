"""The files of each task, and its scores."""

import json
from pathlib import Path

import datasets
import pytest

import firth
from firth import FirthError
from firth.evaluation.answers import match_and_f1
from firth.evaluation.entities import are_entity_tags, entities
from firth.finetune import Labelled
from tests.support import firth_command, result_of

SENTENCES = [(("#", "is", "it"), ("SYM", "AUX", "PRON")), (("New",), ("ADJ",))]
REST = "\t_" * 5
CONLLU = (
    f"# text = # isit\n1\t#\t#\tSYM\tNN{REST}\n2-3\tisit\t_\t_\t_{REST}\n2\tis\tbe\tAUX\tVBZ{REST}\n"
    f"3\tit\tit\tPRON\tPRP{REST}\n3.1\tso\tso\tADV\tRB{REST}\n\n# newpar\n1\tNew\tnew\tADJ\tJJ{REST}\n"
)
CONTEXT = "Café \U0001f9ed\r\nno, no."


def read(task, name, content, **settings):
    Path(name).write_text(content, "utf-8", newline="")
    files = Labelled(name, **settings)
    files.use_task(task)
    return list(files.read("train"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conllu", CONLLU),
        ("a.txt", "\ufeff" + CONLLU.replace("\n", "\r\n")),
        ("a.conll", "-DOCSTART- -X- O\n\n# x SYM\nis x AUX\nit  x PRON \n \n\nNew x ADJ"),
        ("a.tsv", "# sent_id = 1\n#\tSYM\nis\tAUX\nit\tPRON\n\nNew\tADJ\n\n"),
        ("a.jsonl", "\n".join(json.dumps({"id": 1, "tokens": w, "ner_tags": t}) for w, t in SENTENCES)),
        ("a.csv", "tokens,tags\n" + "".join(f'"{list(w)}","{list(t)}"\n' for w, t in SENTENCES)),
        ("b.tsv", "tokens\ttags\n" + "".join(f"{list(w)}\t{list(t)}\n" for w, t in SENTENCES)),
    ],
)
def test_tagged_sentences_read_alike_in_every_form(name, content):
    assert read("tags", name, content) == SENTENCES


@pytest.mark.parametrize("column", ["xpos", "XPOS", 5])
def test_another_column_of_tags(column):
    assert read("tags", "a.conllu", CONLLU, label_column=column)[0].label == ("NN", "VBZ", "PRP")


@pytest.mark.parametrize(
    "content",
    [
        {"version": "v2.0", "data": [{"paragraphs": [{"context": CONTEXT, "qas": [
            {"question": "Q", "answers": [{"text": "no", "answer_start": 13}]},
            {"question": "R", "answers": [{"text": "no", "answer_start": 0}], "is_impossible": True},
        ]}]}]},
        [
            {"question": "Q", "context": CONTEXT, "answers": {"text": ["no"], "answer_start": [12]}},
            {"question": "R", "context": CONTEXT, "answers": {"text": [], "answer_start": []}},
        ],
    ],
)  # fmt: skip
@pytest.mark.parametrize("indent", [None, 2])
def test_questions_read_alike_in_every_form(content, indent):
    found = read("answers", "a.json", json.dumps(content, indent=indent))
    assert found == [(("Q", CONTEXT), ((12, "no"),)), (("R", CONTEXT), ())]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,labels\nx,\"['b', 'a']\"\ny,[]\n"),
        ("a.csv", "text,labels\nx,a | b\ny,\n"),
        ("a.jsonl", '{"text": "x", "labels": ["a", "b", "a"]}\n{"text": "y", "labels": []}'),
        ("a.txt", "__label__a __label__b x\ny\n"),
    ],
)
def test_lists_of_labels_read_alike_in_every_form(name, content):
    assert read("multilabel", name, content) == [(("x",), ("a", "b")), (("y",), ())]


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.jsonl", '{"text": "x", "labels": [1, 0, 1]}\n{"text": "y", "labels": [0.0, 0.0, 0.0]}', {}),
        ("a.csv", 'text,labels\nx,"[1, 0, 1]"\ny,"[0, 0, 0]"\n', {}),
        ("a.csv", "text,0,1,2\nx,1,0,TRUE\ny,0,0.0,False\n", {"label_column": ["0", "1", "2"]}),
    ],
)
def test_flags_name_their_labels(name, content, settings):
    assert read("multilabel", name, content, **settings) == [(("x",), ("0", "2")), (("y",), ())]


def test_column_for_each_label_trains_and_evaluates(vectors_run):
    rows = [
        f"{word}{n},{int(word == 'tool')},{int(word != 'fruit')}"
        for n in range(10)
        for word in ("tool", "river", "fruit")
    ]
    Path("a.csv").write_text("\n".join(["text,hard,inedible", *rows]))
    settings = "model=classifier", "data.path=a.csv", "data.label_column=[hard,inedible]"
    firth_command("train", *settings, f"init_from={vectors_run}", "trainer.max_steps=99", "run_dir=run").ok()
    assert sorted(firth.load("run").predict("tool1")[0].labels) == ["hard", "inedible"]
    assert firth_command("eval", "run", "a.csv", "--json").json()["text"]["f1"] == 1


def test_whole_numbers_are_labels_in_their_own_order(vectors_run):
    model = firth.train(
        [(f"tool{n % 7}", n % 12) for n in range(48)],
        "trainer.max_steps=1",
        model="classifier",
        init_from=vectors_run,
    )
    assert model.labels == list(map(str, range(12)))


@pytest.mark.parametrize(
    "text", ["Ann ran home.", "Ann ran home\nBob sat down\n", "Ann ran\n\nBob sat down\n"]
)
def test_sentences_are_not_taken_for_conll(text):
    Path("a.txt").write_text(text)
    (files := Labelled("a.txt")).use_task("tags")
    with pytest.raises(FirthError, match="standard input"):
        list(files.read("train", labelled=False))


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (range(1, 6), "classes"),
        (range(77), "classes"),
        ([n / 4 for n in range(12)], "regression"),
        (range(1000, 9000, 100), "regression"),
        (["a", ["a", "b"]], "multilabel"),
        (["a", ["b"]], "classes"),
    ],
)
def test_task_is_evident_from_the_labels(labels, task):
    Path("a.jsonl").write_text("\n".join(json.dumps({"text": "x", "label": label}) for label in labels))
    assert Labelled("a.jsonl").evident_task() == task


@pytest.mark.parametrize(
    ("task", "name", "content", "cause"),
    [
        ("tags", "a.conll", "a X\nb\n", "line 2, has 1 column"),
        ("tags", "a.conll", "a\nb\n", "no tags"),
        ("tags", "a.jsonl", '{"tokens": ["a", "b"], "tags": ["X"]}', "2 words and 1 tags"),
        ("answers", "a.csv", "question,context,answer\nq,c,other\n", "line 2, has the answer 'other'"),
        ("answers", "a.json", '{"data": [{"paragraphs": [7]}]}', "SQuAD's layout"),
        ("answers", "a.json", '{"data": [{"paragraphs": [', "not one JSON document"),
        ("regression", "a.csv", "text,score\nx,high\n", "line 2, has the label 'high'"),
        ("regression", "a.csv", 'text,score\nx,"1,250"\n', "decimals or thousands"),
        ("regression", "a.csv", "text,score\nx,1e999\n", "needs a number"),
    ],
)
def test_fault_is_named_with_its_place(task, name, content, cause):
    with pytest.raises(FirthError, match=cause):
        read(task, name, content)


@pytest.mark.parametrize(
    ("task", "content", "cause"),
    [
        ("regression", "text,score\nx,1\ny,2\nTotal,3\n", "looks like a total"),
        ("tags", "text,label\nx,A\ny,B\nz,A\n", "has one word"),
    ],
)
def test_likely_misreading_is_refused_unless_the_layout_is_taken_as_it_is(task, content, cause):
    Path("a.csv").write_text(content)
    (files := Labelled("a.csv", val_fraction=0)).use_task(task)
    with pytest.raises(FirthError, match=rf"{cause}.*data\.detect_layout=false"):
        _ = files.store
    (files := Labelled("a.csv", val_fraction=0, detect_layout=False)).use_task(task)
    assert len(files.store.train) == 3


def test_questions_on_one_context_are_held_out_together():
    rows = [{"question": f"q{n}", "context": f"c{n % 20} a", "answer": "a"} for n in range(60)]
    Path("a.json").write_text(json.dumps(rows))
    (files := Labelled("a.json", val_fraction=0.2)).use_task("answers")
    train, val = ({row.texts[1] for row in rows} for rows in files.store[:2])
    assert (len(train), len(val), train & val) == (16, 4, set())


@pytest.mark.parametrize("model", ["classifier", "tagger"])
def test_labels_of_a_data_set_keep_their_names(vectors_run, model):
    label, rows = datasets.ClassLabel(names=["tool", "river"]), {"text": [], "label": []}
    for n in range(40):
        rows["text"].append(f"{label.names[n % 2]}{n // 4}")
        rows["label"].append([n % 2] if model == "tagger" else n % 2)
    table = datasets.Dataset.from_dict(rows)
    table.cast_column("label", datasets.Sequence(label) if model == "tagger" else label).save_to_disk("set")
    settings = f"model={model}", "data=huggingface", "data.path=set", f"init_from={vectors_run}"
    firth_command("train", *settings, "trainer.max_steps=40", "run_dir=run").ok()
    assert result_of(Path("run"))["val/accuracy"] == 1
    assert "river" in firth_command("predict", "run", stdin="river3").ok().out.removeprefix("river3")


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-A I-A B-A O I-A I-B", [("A", 0, 2), ("A", 2, 3), ("A", 4, 5), ("B", 5, 6)]),
        ("S-A B-A E-A I-A U-B-C", [("A", 0, 1), ("A", 1, 3), ("A", 3, 4), ("B-C", 4, 5)]),
        ("B I O", [("", 0, 2)]),
    ],
)
def test_entities_of_tags(tags, expected):
    assert are_entity_tags(tags.split())
    assert not are_entity_tags([*tags.split(), "INTJ"])
    assert list(entities(tags.split())) == expected


@pytest.mark.parametrize(
    ("guess", "truths", "expected"),
    [
        ("The Forth Bridge.", ["forth  bridge"], (1, 1)),
        ("a red bridge", ["tunnel", "bridge"], (0, 2 / 3)),
        ("北京大学。", ["北京"], (0, 2 / 3)),
        ("", [], (1, 1)),
        ("bridge", [], (0, 0)),
    ],
)
def test_scores_of_an_answer(guess, truths, expected):
    assert match_and_f1(guess, truths) == pytest.approx(expected)
