"""Three-way merge of a generated model card with the user's edits to earlier cards.

A card ends with a comment that holds a hash of each generated line and metadata value. Whatever differs from those
hashes is an edit, which is applied again to the newly generated card.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import chain, pairwise
from typing import Any

import msgspec
import yaml

from bertre.utils.fingerprint import hash_json

Metadata = dict[str, Any]

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_BASELINE_COMMENT = re.compile(r"\n*<!-- bertre keeps your edits by comparing the card with these hashes: (.*?) -->\n*")
_TAG_PREFIX, _RESULTS_KEY = "tags:", "model-index"

# Cards of checkpoint formats 1 and 2 have no hashes, so their generated parts are recognized by pattern.
_FORMAT_2_SUMMARY = r"A relation classifier made with bertre: `([\w-]+)`, with \d+ labels\."
_FORMAT_2_BLOCKS = (
    rf"# \S+\n\n{_FORMAT_2_SUMMARY}",
    _FORMAT_2_SUMMARY,
    r"\| (architecture \| encoder|label \| argument types|label \| precision|setting \| value) \|.*(\n\|.*)+",
    r"## (Use|Labels and protocol|Scores( on the \w+ split)?|Export|Training( of member \d+)?|Limits|Citation)",
    r"```python\nimport bertre  # registers the pipeline\n(.*\n){10,11}print\(classify\(document\)\)\n```",
    r"Protocol `\w+`: the model .*(candidates|\))\.",
    r"It reads each pair in text order, .* role\.",
    r"\d+ gold relations, of which .*(%|optimistic)\.",
    r"None are recorded\. `bertre evaluate` measures them\.",
    r"ONNX with \w+ weights\. .* on average\.",
    r".*: \d+ documents, \d+ entities, \d+ relations and \d+ candidate pairs\.",
    r"Labels: .* \d+\.",
    r"- (The model does not find entities.* label|Its scores hold for .* on|Context beyond the window .* apart)\.",
    r"- .*\*(An Empirical Study of Using Pre-trained|Experiments on transfer learning).*[*)]\.",
)


class _Baseline(msgspec.Struct, omit_defaults=True):
    """Hashes of what bertre wrote. The `copied_*` ones are of edits that it took from another card."""

    lines: str = ""
    metadata: dict[str, str] = {}
    results: str = ""
    copied_paragraphs: list[str] = []
    copied_metadata: list[str] = []


@dataclass
class _Edits:
    """The edits of one card. Line indices refer to the newly generated text. A metadata value of None is a deletion."""

    baseline: _Baseline
    metadata: Metadata
    insertions: dict[int, list[str]]
    deletions: set[int]

    def hash_paragraphs(self) -> set[str]:
        return {_hash_text(text) for lines in self.insertions.values() for text in _split_paragraphs(lines)}


def merge_card(metadata: Metadata, text: str, *, source: str, destination: str, overrides: Metadata) -> str:
    """Return the content of README.md.

    Args:
        metadata: The generated metadata.
        text: The generated Markdown.
        source: The card that the model was last loaded or saved with, or "".
        destination: The card that the result replaces, or "".
        overrides: Metadata that takes precedence over every edit. Its tags are added.
    """
    lines, metadata = text.strip("\n").split("\n"), _flatten_tags(metadata)
    results = _hash_text(str([entry["results"] for entry in metadata.get(_RESULTS_KEY, ())]))
    source_edits, destination_edits = (_extract_edits(card, lines, results) for card in (source, destination))
    insertions, copied_paragraphs = _merge_insertions(source_edits, destination_edits)
    edited_metadata, copied_metadata = _merge_metadata(source_edits, destination_edits)
    deletions = source_edits.deletions | destination_edits.deletions

    merged_lines = []
    for index in range(len(lines) + 1):
        merged_lines += insertions.get(index, [])
        merged_lines += [] if index in deletions else lines[index : index + 1]
    baseline = _Baseline(_hash_lines(lines), _hash_metadata(metadata), results, copied_paragraphs, copied_metadata)
    merged_metadata = _collect_tags(metadata | edited_metadata | _flatten_tags(overrides))
    body, hashes = "\n".join(merged_lines).strip("\n"), msgspec.json.encode(baseline).decode()
    return (
        f"---\n{yaml.safe_dump(merged_metadata, sort_keys=False, allow_unicode=True)}---\n\n{body}\n\n"
        f"<!-- bertre keeps your edits by comparing the card with these hashes: {hashes} -->\n"
    )


def split_card(card: str) -> tuple[Metadata, str]:
    """Return the metadata and the text. Front matter that is not a valid YAML mapping is kept as text."""
    if match := _FRONT_MATTER.match(card):
        with suppress(yaml.YAMLError, ValueError):
            if isinstance(metadata := yaml.safe_load(match[1]) or {}, dict):
                return {str(key): value for key, value in metadata.items()}, card[match.end() :]
    return {}, card


def _extract_edits(card: str, generated_lines: list[str], results_hash: str) -> _Edits:
    metadata, text = split_card(card)
    metadata, comment = _flatten_tags(metadata), _BASELINE_COMMENT.search(text)
    text = _BASELINE_COMMENT.sub("\n\n", text).strip("\n")
    baseline = (comment and _decode_baseline(comment[1])) or _infer_baseline(metadata, text)
    edited_metadata = dict.fromkeys(baseline.metadata.keys() - metadata.keys()) | {
        key: metadata[key] for key, digest in _hash_metadata(metadata).items() if digest != baseline.metadata.get(key)
    }
    if baseline.results not in ("", results_hash) and edited_metadata.get(_RESULTS_KEY):
        del edited_metadata[_RESULTS_KEY]  # It reports another model's scores.
    if not baseline.lines:
        return _Edits(baseline, edited_metadata, {0: [*text.split("\n"), ""]} if text else {}, set())
    return _Edits(baseline, edited_metadata, *_rebase_lines(baseline.lines.split(), text.split("\n"), generated_lines))


def _rebase_lines(
    old_hashes: list[str], edited_lines: list[str], new_lines: list[str]
) -> tuple[dict[int, list[str]], set[int]]:
    """Return the insertions and deletions that turned the old text into `edited_lines`, as indices of `new_lines`."""
    new_indices, insertion_indices = dict[int, int](), {len(old_hashes): len(new_lines)}
    for _, start, end, new_start, new_end in _diff_lines(old_hashes, new_lines):
        if end - start == new_end - new_start:
            new_indices |= dict(zip(range(start, end), range(new_start, new_end), strict=True))
        else:
            insertion_indices |= {index: new_start if index == start else new_end for index in range(start, end)}
    insertion_indices |= new_indices

    insertions, deletions = defaultdict[int, list[str]](list), set[int]()
    for tag, start, end, edited_start, edited_end in _diff_lines(old_hashes, edited_lines):
        if tag != "equal":
            insertions[insertion_indices[start]] += edited_lines[edited_start:edited_end]
            for index in new_indices.keys() & range(start, end):
                line = new_lines[new_indices[index]]
                # An edited table row must not hide a new score or setting.
                if tag == "delete" or not line.startswith("|") or _hash_text(line) == old_hashes[index]:
                    deletions.add(new_indices[index])

    # A section that the user deleted does not gain new lines.
    matched_indices = set(new_indices.values())
    headings = [index for index, line in enumerate(new_lines) if line.startswith("#")]
    for start, end in pairwise([*headings, len(new_lines)]):
        section = {index for index in range(start, end) if new_lines[index]}
        if start in deletions and section & matched_indices <= deletions:
            deletions |= section
    return insertions, deletions


def _diff_lines(hashes: list[str], lines: list[str]) -> Sequence[tuple[str, int, int, int, int]]:
    return SequenceMatcher(None, hashes, [_hash_text(line) for line in lines], autojunk=False).get_opcodes()


def _merge_insertions(source: _Edits, destination: _Edits) -> tuple[dict[int, list[str]], list[str]]:
    """Return the insertions of both cards, in which those of `source` supersede their own earlier copies."""
    paragraphs, copied = source.hash_paragraphs(), set(destination.baseline.copied_paragraphs)
    if not paragraphs or paragraphs == copied:
        return destination.insertions or ({} if paragraphs else source.insertions), sorted(copied)
    superseded = paragraphs | copied | set(source.baseline.copied_paragraphs)
    insertions = dict(source.insertions)
    for index, lines in destination.insertions.items():
        if kept := [text for text in _split_paragraphs(lines) if _hash_text(text) not in superseded]:
            insertions[index] = [*insertions.get(index, []), *chain(*(("", text) for text in kept)), ""]
    return insertions, sorted(paragraphs - (destination.hash_paragraphs() - copied))


def _merge_metadata(source: _Edits, destination: _Edits) -> tuple[Metadata, list[str]]:
    """Return the edits of both cards. One of `source` wins, unless it was copied before and then changed."""
    copied = destination.baseline.copied_metadata
    hashes = _hash_metadata(source.metadata)
    uncopied = {key: value for key, value in source.metadata.items() if hashes[key] not in copied}
    return destination.metadata | uncopied, sorted(hashes.values()) or copied


def _infer_baseline(metadata: Metadata, text: str) -> _Baseline:
    """Return the generated parts of a card that has no hashes."""
    if not (summary := re.search(_FORMAT_2_SUMMARY, text)):
        return _Baseline()
    # A block includes the blank lines before it, so that the user's paragraphs keep their own.
    blocks = re.finditer(rf"^\n*(?:{'|'.join(_FORMAT_2_BLOCKS)})$", text, re.MULTILINE)
    tags = ("relation-extraction", "relation-classification", summary[1])
    keys = {"library_name", "metrics", "model_name", _RESULTS_KEY, *(_TAG_PREFIX + tag for tag in tags)}
    if "| a local model" not in text:
        keys.add("base_model")
    return _Baseline(
        _hash_lines(line for block in blocks for line in block[0].split("\n")),
        {key: digest for key, digest in _hash_metadata(metadata).items() if key in keys},
    )


def _decode_baseline(content: str) -> _Baseline | None:
    try:
        return msgspec.json.decode(content, type=_Baseline)
    except msgspec.DecodeError:
        return None


def _flatten_tags(metadata: Mapping[str, Any]) -> Metadata:
    """Give each tag its own key, so that tags are merged one by one."""
    tags = metadata.get("tags") or []
    flat_tags = {f"{_TAG_PREFIX}{tag}": tag for tag in (tags if isinstance(tags, list) else [tags])}
    return {key: value for key, value in metadata.items() if key != "tags"} | flat_tags


def _collect_tags(metadata: Metadata) -> Metadata:
    """Invert `_flatten_tags`, and drop the deleted keys."""
    present = {key: value for key, value in metadata.items() if value is not None}
    tags = [present.pop(key) for key in list(present) if key.startswith(_TAG_PREFIX)]
    return present | ({"tags": tags} if tags else {})


def _split_paragraphs(lines: list[str]) -> list[str]:
    return [text for text in re.split(r"\n{2,}", "\n".join(lines).strip("\n")) if text]


def _hash_lines(lines: Iterable[str]) -> str:
    return " ".join(map(_hash_text, lines))


def _hash_metadata(metadata: Metadata) -> dict[str, str]:
    return {key: _hash_text(yaml.safe_dump({key: value}, sort_keys=True)) for key, value in metadata.items()}


def _hash_text(text: str) -> str:
    return hash_json([text])[:6]
