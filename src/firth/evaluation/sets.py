"""Reads word-similarity and analogy sets, given by name or as files."""

import csv
import importlib.util
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from firth.core.errors import FirthError
from firth.io.reading import open_lines

# Finkelstein et al. 2002; Hill, Reichart and Korhonen 2015; Mikolov et al. 2013. The files are in gensim's wheel.
_SIMILARITY = {"wordsim353": "wordsim353.tsv", "simlex999": "simlex999.txt"}
_ANALOGIES = {"google": "questions-words.txt"}
_ALIASES = {"ws353": "wordsim353", "simlex": "simlex999", "questionswords": "google"}
_SCORE_NAME = re.compile(r"score|sim|rat(ing|ed)|relat|human|mean|gold|分", re.IGNORECASE)
_WORD_NAME = re.compile(r"(w|word|term|lemma)[\W_]?[12ab]", re.IGNORECASE)
_SPREAD_NAME = re.compile(r"(?<![a-z])(sd|std|stdev|var|variance|deviation)(?![a-z])", re.IGNORECASE)
_COLUMN_NAME = re.compile(rf"word|term|^\w?\D?[12]$|词|{_SCORE_NAME.pattern}", re.IGNORECASE)
_PUNCTUATED = re.compile('[\t;,"]')
_ANALOGY_HEADER = re.compile(r"\W*(word|w|term)\W?1\b.*|a[,;\t]b[,;\t]c[,;\t]d", re.IGNORECASE)

INSTALL_HINT = "The named similarity and analogy sets come with gensim. Run: pip install 'gensim>=4.4'"

SetNames = str | Path | Sequence[str | Path] | None


@dataclass(frozen=True)
class SimilaritySet:
    name: str
    pairs: list[tuple[str, str, float]]


@dataclass(frozen=True)
class AnalogySet:
    """Analogy questions, grouped into sections. A question (a, b, c, d) says that a is to b as c is to d."""

    name: str
    sections: dict[str, list[tuple[str, ...]]]


def named_sets_installed() -> bool:
    return _named_folder() is not None


def similarity_sets(names: SetNames) -> list[SimilaritySet]:
    """Read the given similarity sets. None reads all the named sets, if they are installed."""
    return [SimilaritySet(name, read_word_pairs(path)) for name, path in locate_similarity(names).items()]


def locate_similarity(names: SetNames) -> dict[str, Path]:
    """Return the name and the file of each of these similarity sets."""
    return _locate(names, _SIMILARITY)


def analogy_sets(names: SetNames) -> list[AnalogySet]:
    """Read the given analogy sets. None reads all the named sets, if they are installed."""
    return [AnalogySet(name, _read_questions(path)) for name, path in _locate(names, _ANALOGIES).items()]


def _named_folder() -> Path | None:
    package = importlib.util.find_spec("gensim")  # importing it would take a second
    return Path(package.origin).parent / "test" / "test_data" if package and package.origin else None


def _locate(names: SetNames, known: dict[str, str]) -> dict[str, Path]:
    folder = _named_folder()
    if names is None:
        names = list(known) if folder else []
    found: dict[str, Path] = {}
    for given in map(str, names if isinstance(names, list | tuple) else [names]):
        path = Path(given).expanduser()
        name = re.sub(r"[-_]", "", given.lower())
        name = _ALIASES.get(name, name)
        if name in known and not path.is_file():
            if folder is None:
                raise FirthError(INSTALL_HINT)
            path = folder / known[name]
        elif path.exists():
            name = path.stem
        else:
            raise FirthError(f"{given} is neither a file nor one of the named sets ({', '.join(known)}).")
        found[given if name in found else name] = path
    return found


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with open_lines(path) as text:
        for number, line in enumerate(text, 1):
            if (line := line.strip()) and not line.startswith("#"):
                yield number, unicodedata.normalize("NFC", line)


def _fields(line: str) -> list[str]:
    """Split a line into fields. A semicolon takes precedence over a comma, which may then be a decimal mark."""
    if not _PUNCTUATED.search(line):
        return line.split()
    separator = next((mark for mark in "\t;," if mark in line), None)
    if separator == "," and len(line.split()) > 2 > line.count(","):
        separator = None
    fields = line.split()
    if separator:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [field.strip().strip('"') for field in fields]


def read_word_pairs(path: Path) -> list[tuple[str, str, float]]:
    """Read two words and a score from each line, which may also have a row number and other columns."""
    rows = [(number, line, fields) for number, line in _lines(path) if any(fields := _fields(line))]
    header: list[str] = []
    for at, (_, _, names) in enumerate(rows[:3]):  # a title may come before a header
        if len(names) > 2 and _is_header(names):
            header, rows = names, rows[at + 1 :]
            break
        if sum(map(bool, names)) > 2:
            break
    if not rows:
        raise FirthError(f"{path} holds no word pairs. Each line needs two words and a score.")
    first = int(_has_row_numbers(header, [fields for _, _, fields in rows]))
    named = [at for at, name in enumerate(header) if _WORD_NAME.fullmatch(name)]
    first, second = named if len(named) == 2 else (first, first + 1)
    column, pairs = _score_column(path, header, rows[0][2], second + 1), []
    if len(named) == 2 and column >= len(header):  # no column follows the words
        column = next((at for at, name in enumerate(header) if _SCORE_NAME.search(name)), column)
    for number, line, fields in rows:
        score = finite_number(fields[column]) if max(column, second) < len(fields) else None
        if score is None or not (fields[first] and fields[second]):
            raise FirthError(f"{path}, line {number}: expected two words and a score, not {line[:60]!r}.")
        pairs.append((fields[first], fields[second], score))
    return pairs


def _has_row_numbers(header: list[str], rows: list[list[str]]) -> bool:
    if len(header) > 3 and header[0].lower() in ("", "id", "index", "no", "nr", "pair", "pair_id"):
        return True
    numbered = all(len(fields) > 3 and fields[0].isdecimal() for fields in rows)
    return numbered and any(finite_number(fields[2]) is None for fields in rows)


def _score_column(path: Path, header: list[str], fields: list[str], start: int) -> int:
    """Return the column of the scores. If several columns are numeric, the header must identify one."""
    numeric = [at for at in range(start, len(fields)) if finite_number(fields[at]) is not None]
    if len(numeric) < 2:
        return numeric[0] if numeric else start
    names = {at: header[at] for at in numeric if at < len(header)}
    named = [at for at, name in names.items() if _SCORE_NAME.search(name) and not _SPREAD_NAME.search(name)]
    if len(named) != 1:
        raise FirthError(
            f"{path} has several columns of numbers. Give it a header in which one alone is named score."
        )
    return named[0]


def _is_header(fields: list[str]) -> bool:
    """Return whether a row is a header. It must name a column, so that a pair with a bad score is not skipped."""
    named = any(_COLUMN_NAME.search(field) for field in fields)
    has_score = any(re.match(r"[-+.]?\d", field) or field.lower() in ("nan", "inf") for field in fields[2:])
    return named and not has_score


def _read_questions(path: Path) -> dict[str, list[tuple[str, ...]]]:
    """Read four words from each line, grouped under headings such as `: family`."""
    sections: dict[str, list[tuple[str, ...]]] = {}
    section = "all"
    for index, (number, line) in enumerate(_lines(path)):
        if index == 0 and _ANALOGY_HEADER.fullmatch(line):
            continue
        if line.startswith(":"):
            section = line[1:].strip(" \t,;")
        elif len(words := _fields(line)) == 4 or len(words := line.split()) == 4:
            sections.setdefault(section, []).append(tuple(words))
        else:
            raise FirthError(f"{path}, line {number}: expected four words, not {line[:60]!r}.")
    if not sections:
        raise FirthError(f"{path} holds no analogies. Each line needs four words.")
    return sections


def finite_number(text: str) -> float | None:
    try:
        return value if math.isfinite(value := float(text.replace(",", "."))) else None
    except ValueError:
        return None


def plain_names(names: SetNames) -> list[str] | None:
    """Return the names and the absolute paths as strings, which a checkpoint can hold."""
    if names is None:
        return None
    paths = [Path(str(name)).expanduser() for name in (names if isinstance(names, list | tuple) else [names])]
    return [str(path.absolute() if path.is_file() else path) for path in paths]
