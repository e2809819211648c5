"""Inferring a path pattern from the names of a lab's files."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile
from pathlib import PurePosixPath

_KEYWORDS = {
    "subject": r"sub|subj|subject|participant|patient|pilot|user|vp|pp|p|s|id",
    "session": r"ses|sess|session|day|visit",
    "run": r"run|block|r",
    "task": r"task",
}
_SUFFIX = re.compile(r"\.\w+(\.gz)?$")


def infer_pattern(paths: Sequence[PurePosixPath], has_events: bool) -> str:
    """A pattern for the relative paths of the commonest depth; it may lack `{subject}`.

    What differs between the names becomes a field, by the word before it (`sub`, `run`) or else
    by its place. Without events, one such part of the file name is the `{label}`.
    """
    depth = Counter(len(path.parts) for path in paths).most_common(1)[0][0]
    *folders, names = zip(*(path.parts for path in paths if len(path.parts) == depth), strict=True)
    stems = [_SUFFIX.sub("", name) for name in names]
    suffixes = [name[len(stem) :] for name, stem in zip(names, stems, strict=True)]
    parts = [part for level in folders for part in (*_split(level), ("/",) * len(level))]
    n_in_folders = len(parts)
    parts += _split(stems)

    fields = _by_keyword(parts)
    for index, part in enumerate(parts):
        if index in fields or not _varies(part):
            continue
        if repeated := [fields[i] for i in fields if parts[i] == part]:
            fields[index] = repeated[0]
        elif "subject" not in fields.values():
            fields[index] = "subject"
    open_parts = [i for i, part in enumerate(parts) if _varies(part) and i not in fields]
    in_name = [index for index in open_parts if index >= n_in_folders]
    if not has_events:
        # A class has few values, and words are likelier to be classes than numbers are.
        tasks = [i for i in fields if fields[i] == "task" and _varies(parts[i])]
        ranked = sorted(open_parts, key=lambda i: (parts[i][0].isdecimal(), len(set(parts[i]))))
        fields |= dict.fromkeys((tasks or ranked)[:1], "label")
        in_name = [index for index in in_name if index not in fields]
    if "run" not in fields.values() and len(in_name) == 1:
        fields[in_name[0]] = "run"
    if "session" not in fields.values():
        unnamed = [i for i in open_parts if i < n_in_folders and i not in fields]
        fields |= dict.fromkeys(unnamed[:1], "session")

    pattern = "".join(
        f"{{{fields[index]}}}" if index in fields else "*" if _varies(part) else part[0]
        for index, part in enumerate(parts)
    )
    pattern = re.sub(r"\*(?:[\d.:_ -]*\*)+", "*", pattern)
    pattern = re.sub(r"(?<=[\[_ -])\d[\d.:_ -]*\*", "*", pattern)  # a date that begins alike
    return pattern + (".*" if _varies(suffixes) else suffixes[0])


def _varies(part: Sequence[str]) -> bool:
    return len({value.lower() for value in part}) > 1


def _split(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Names cut into parts that line up; each part holds a value for every name."""
    for separators in r"([_ ])", r"([-.\[\]()])":
        pieces = [re.split(separators, name) for name in names]
        if len(set(map(len, pieces))) == 1 and len(pieces[0]) > 1 and max(map(len, names)) > 1:
            columns = list(zip(*pieces, strict=True))
            if not any(map(_varies, columns[1::2])):
                return [part for column in columns if any(column) for part in _split(column)]
    tokens = [re.findall(r"\d+|[^\W\d_]+|.", name) for name in names]
    if len(set(map(len, tokens))) == 1:
        columns = list(zip(*tokens, strict=True))
        # B2 is one id, but 01T is an id and one of its recordings.
        if all("".join(a).isdecimal() for a, b in pairwise(columns) if _varies(a) and _varies(b)):
            return columns
    # What is left varies as a whole, between a shared beginning and a shared end.
    room = min(map(len, tokens)) - 1
    head = max(min(_n_shared(tokens), room), 0)
    tail = max(min(_n_shared([each[::-1] for each in tokens]), room - head), 0)
    cuts = [
        (each[:head], each[head : len(each) - tail], each[len(each) - tail :]) for each in tokens
    ]
    return [tuple(map("".join, part)) for part in zip(*cuts, strict=True) if any(part)]


def _n_shared(tokens: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda column: not _varies(column), zip(*tokens, strict=False))))


def _by_keyword(parts: list[tuple[str, ...]]) -> dict[int, str]:
    fields: dict[int, str] = {}
    for index, part in enumerate(parts):
        before = "".join("*" if _varies(each) else each[0] for each in parts[:index]).lower()
        for name, words in _KEYWORDS.items():
            word = re.search(rf"(?<![^\W\d_])({words})([-_ ]?)$", before)
            if not word or not part[0][:1].isalnum():
                continue
            is_id = part[0].isdecimal() or (len(word[1]) > 2 and word[2] == "-")
            earlier = [parts[i] for i in fields if fields[i] == name]
            if (is_id or _varies(part)) and all(each == part for each in earlier):
                fields[index] = name
    return fields
