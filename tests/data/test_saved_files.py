"""Files as people really save them."""

import json
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmgrpo.data.limits import MAX_ROW_BYTES
from mmgrpo.errors import InputError
from tests.data.layouts import load, rows_of, write_pictures, write_table

CSV = "image,question,answer\npics/p0.png,Où est-il?,007\npics/p1.png,How much?,1.50\n"
JSONL = (
    '{"image": "pics/p0.png", "question": "Où est-il?", "answer": "007"}\n'
    '{"image": "pics/p1.png", "question": "How much?", "answer": 1.50}\n'
)
ARRAY = f"[\n{JSONL.strip().replace(chr(10), ',' + chr(10))}\n]"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    write_pictures(folder / "pics")
    return folder


def read(folder, name, content, **settings):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load(folder / name, folder, **settings)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("a.csv", CSV.replace(",", separator)) for separator in (";", "\t", "|", ", ")),
        *(("a.csv", CSV.encode(encoding)) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "cp1252")),
        *(("a.csv", CSV.replace("\n", end)) for end in ("\r\n", "\r", "\n\n", "\n,,\n", ",,\n")),
        ("a.CSV", CSV.replace("image,question,answer", " IMAGE ,Question,ANSWER")),
        ("a.csv", "Answer sheet, May,\n,,\n" + CSV),
        ("a.csv", "sep=;\n" + CSV.replace(",", ";")),
        ("a.csv", "My photos\n" + CSV.replace("image,question,answer", "Bild,Frage,Antwort")),
        ("a.csv", CSV.replace("007\n", "007\nimage,question,answer\n")),
        ("a.csv", CSV.replace("pics/p0.png", ".\\Pics\\P0.PNG")),
        *(("a.jsonl", JSONL.encode(encoding)) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        ("a.jsonl", "\r\n" + JSONL.replace("\n", "\r\n\r\n")),
        ("a.jsonl", JSONL.replace('"answer": 1', '"Answers": [1').replace("50}", "50]}")),
        ("a.jsonl", JSONL.replace("pics/", "pics\\\\")),
        ("a.jsonl", ARRAY),
        ("a.json", JSONL),
        ("a.json", ARRAY.encode("utf-16")),
        ("a.json", f'{{"version": [1], "data": {ARRAY}}}'),
    ],
)
def test_it_reads_like_the_clean_file(folder, name, content):
    clean = rows_of(read(folder, "clean.csv", CSV))
    assert [(row["question"], row["answers"]) for row in clean] == [("Où est-il?", ["007"]), ("How much?", ["1.50"])]
    assert rows_of(read(folder, name, content)) == clean


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "holds no rows"),
        ("a.csv", CSV.replace("How much", "Сколько").replace("ù", "u").encode("cp1251"), "is not UTF-8"),
        ("a.csv", CSV.replace("Où", '"Où'), "line 2: its quotes don't pair up"),
        ("a.csv", CSV.replace("answer", "answer,Answer"), "two columns are named answer"),
        ("a.json", ARRAY[:-12], "line 3: it is not JSON"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.parquet", "version 1", "Git LFS"),
        ("a.xlsx", "PK", "save it as"),
    ],
    ids=range(8),
)
def test_an_unreadable_file_is_refused_with_the_cause(folder, name, content, message):
    with pytest.raises(InputError, match=message):
        read(folder, name, content)


def test_a_named_encoding_holds(folder):
    content = CSV.replace("Où est-il", "Сколько").encode("cp1251")
    assert read(folder, "a.csv", content, data_encoding="cp1251").samples[0].question == "Сколько?"


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.csv", "T\n" + CSV.replace("Où est-il?", '"A\nB?"').replace("1.50", "1,50"), "line 5: it has 4 cells"),
        ("a.csv", CSV.encode().replace(b"much", b"m\xffch"), "line 3: it holds bytes that are not text"),
        ("a.jsonl", JSONL[:-5], "line 2: it is not JSON"),
        ("a.jsonl", JSONL.replace("much", "\\ud83d"), "line 2: its text holds half a character"),
        ("a.json", ARRAY.replace("p1", "gone"), "line 3, row 2: its image"),
    ],
)
def test_a_bad_row_spoils_no_other(folder, name, content, fault):
    dataset = read(folder, name, content)
    assert [str(found)[: len(f"{name}, {fault}")] for found in dataset.faults] == [f"{name}, {fault}"]
    assert [sample.answers for sample in dataset.samples] == [("007",)]


def test_an_endless_line_is_one_bad_row(folder):
    dataset = read(folder, "a.jsonl", '{"question": "' + "x" * MAX_ROW_BYTES + '"}\n' + JSONL)
    assert ([fault.place.line for fault in dataset.faults], len(dataset.samples)) == ([1], 2)


TEXT = st.text(string.ascii_letters + string.digits + " ,;|\t\n\"'${}é中\u2028", min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4), st.sampled_from(["csv", "tsv", "json", "jsonl"]))
def test_any_text_comes_back_unchanged(folder, pairs, suffix):
    rows = [{"image": "pics/p0.png", "question": question, "answer": answer} for question, answer in pairs]
    found = rows_of(load(write_table(folder / f"any.{suffix}", rows), folder))
    assert [(row["question"], *row["answers"]) for row in found] == pairs


@given(st.data(), st.sampled_from([("a.csv", CSV), ("a.jsonl", JSONL), ("a.json", ARRAY)]))
def test_damage_ends_in_rows_faults_or_a_refusal(folder, data, clean):
    name, content = clean[0], clean[1].encode()
    cut = data.draw(st.integers(0, len(content)))
    damaged = content[:cut] + data.draw(st.binary(max_size=4)) + content[cut + data.draw(st.integers(0, 9)) :]
    try:
        dataset = read(folder, name, damaged)
    except InputError as error:
        outcome = error.fix
    else:
        outcome = json.dumps([sample.question for sample in dataset.samples]) if dataset.samples else dataset.faults
    assert outcome
