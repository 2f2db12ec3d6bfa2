"""Editing a tool's JSON Schema. Arguments that were valid stay valid, and an unchanged schema stays the same object."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from math import inf
from typing import Any

from proxy.codec import Json, to_text
from proxy.history.content import dig, listed, text_of, with_parts_edited, without_keys

UNANCHORED, REF_SIBLINGS, UNKNOWN = "unanchored pattern", "$ref siblings", "unknown keywords"
TOP_CHOICE = "choice at the top"
_CHOICES = ("anyOf", "oneOf", "allOf")
OFTEN_REFUSED = (TOP_CHOICE, UNANCHORED, REF_SIBLINGS, UNKNOWN, "pattern", "format")
CONSTRAINTS = (
    *("pattern", "format", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength"),
    *("maxLength", "minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "default", "const"),
    *("patternProperties", "propertyNames", "additionalProperties", "contains", "not", "if", "then", "else"),
)
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "contains")
_NEEDS_OBJECTS = {*_NESTED} - {"additionalProperties"}
_MEANING = {"type", "description", "enum", "required", "$ref", "nullable", *_BY_NAME, *_NESTED} - {*CONSTRAINTS}
_MAX_INLINED, _MAX_INLINED_IN_ALL = 4000, 200_000  # characters
_MAX_MERGED, _MAX_BRANCH_DEPTH = 100_000, 100
_INDEX = re.compile(r"[0-9]{1,9}")


class _References:
    """Decides which references of one schema are written out. Many may lead to one target, which is sized only once."""

    def __init__(self, root: Json) -> None:
        self.root, self._room = root, _MAX_INLINED_IN_ALL
        self._sizes: dict[int, float] = {}

    def take_room_for(self, target: Json) -> bool:
        if id(target) not in self._sizes:
            text = to_text(target)
            self._sizes[id(target)] = inf if '"$ref"' in text else len(text)
        if fits := self._sizes[id(target)] <= min(_MAX_INLINED, self._room):
            self._room -= int(self._sizes[id(target)])
        return fits


def completed(schema: Any) -> Any:
    root = {} if schema is None else _as_object(schema)
    if isinstance(root, dict):
        lacking: Json = {"type": "object", "properties": {}} if root.get("type") in (None, "object") else {}
        if supplied := {key: value for key, value in lacking.items() if root.get(key) is None}:
            root = {**root, **supplied}
    return _walk(root, _complete)


def loosened(schema: Any, remove: Collection[str]) -> Any:
    flat = _without_choices(schema) if TOP_CHOICE in remove and isinstance(schema, dict) else schema
    references = _References(schema)
    looser = _walk(flat, lambda node: _loosen(node, remove, references))
    return schema if looser is schema else _walk(looser, _allow_several)


def removable(schema: Any) -> list[str]:
    """The keywords, and kinds of keyword, that `loosened` could take from it."""
    text = to_text(schema)
    present = (TOP_CHOICE, UNANCHORED, REF_SIBLINGS, UNKNOWN, *(key for key in CONSTRAINTS if f'"{key}"' in text))
    return [each for each in present if loosened(schema, [each]) is not schema]


def without_null_description(holder: Json) -> Json:
    return without_keys(holder, ("description",)) if holder.get("description") is None else holder


def _complete(node: Json) -> Json:
    for key, value in list(node.items()):
        if key in _BY_NAME and isinstance(value, dict) and any(isinstance(each, bool) for each in value.values()):
            node = {**node, key: {name: _as_object(each) for name, each in value.items()}}
        elif key in _NEEDS_OBJECTS and (new := with_parts_edited(_as_object(value), _as_object)) is not value:
            node = {**node, key: new}
    kinds = node.get("type")
    is_array = kinds == "array" or (isinstance(kinds, list) and "array" in kinds)
    return without_null_description({**node, "items": {}} if is_array and node.get("items") is None else node)


def _as_object(schema: Any) -> Any:
    return {} if schema is True else {"not": {}} if schema is False else schema


@dataclass
class _Members:
    """What a schema and its branches say of an object. Nothing is listed twice, however often a `$ref` repeats it."""

    offered: dict[str, Json] = field(default_factory=dict)  # by name, each of its schemas by its text
    required: dict[str, None] = field(default_factory=dict)
    about: dict[str, None] = field(default_factory=dict)  # descriptions that always hold
    told: dict[str, None] = field(default_factory=dict)  # which properties it needs
    cases: dict[str, dict[str, None]] = field(default_factory=dict)  # by description, the choices that have it

    @property
    def size(self) -> int:
        listed = (self.required, self.about, self.told, *self.offered.values(), *self.cases.values())
        return sum(map(len, listed))


class _TooIntricate(Exception):
    """Merging the branches would take time out of all proportion, as where thousands lead to one large schema."""


@dataclass
class _Merging:
    root: Json
    known: dict[int, _Members] = field(default_factory=dict)  # by a node's identity
    work: int = 0  # the members that have been copied


def _without_choices(root: Json) -> Json:
    """One object with the properties of all its branches. The description says which go together."""
    if not any(key in root for key in _CHOICES):
        return root
    try:
        found, own = _members_of(root, _Merging(root)), root.get("properties")
    except _TooIntricate:
        return root
    members = {
        name: {"anyOf": [*each.values()]} if len(each) > 1 else next(iter(each.values()))
        for name, each in found.offered.items()
    }
    flat = {**without_keys(root, _CHOICES), "type": "object"}
    flat["properties"] = {**members, **own} if isinstance(own, dict) else members
    cases = (f"With {' or '.join(choices)}: {about.rstrip('.')}." for about, choices in found.cases.items())
    if sentences := [*found.about, *found.told, *cases]:
        flat["description"] = " ".join(sentences)
    return {**flat, "required": [*found.required]} if found.required else flat


def _members_of(node: Json, merging: _Merging, depth: int = 0) -> _Members:
    if id(node) in merging.known:
        return merging.known[id(node)]
    if depth > _MAX_BRANCH_DEPTH:
        raise _TooIntricate
    found = merging.known[id(node)] = _Members()
    if isinstance(own := node.get("properties"), dict):
        found.offered = {name: {to_text(schema): schema} for name, schema in own.items()}
    found.required = dict.fromkeys(name for name in listed(node.get("required")) if isinstance(name, str))
    found.about = dict.fromkeys(filter(None, [text_of(node.get("description"))]))
    for key in ("$ref", *_CHOICES):
        given = [_resolve(text_of(node.get(key)), merging.root)] if key == "$ref" else listed(node.get(key))
        branches = [_members_of(each, merging, depth + 1) for each in given if isinstance(each, dict)]
        for branch in (each for each in branches if each is not found):
            merging.work += branch.size
            if merging.work > _MAX_MERGED:
                raise _TooIntricate
            for name, schemas in branch.offered.items():
                found.offered.setdefault(name, {}).update(schemas)
            for about, choices in branch.cases.items():
                found.cases.setdefault(about, {}).update(choices)
            if key in ("$ref", "allOf"):
                found.required |= branch.required
                found.about |= branch.about
                found.told |= branch.told
            else:
                for about in branch.about:
                    found.cases.setdefault(about, {})[_telling_apart(branch)] = None
        if key in ("anyOf", "oneOf") and len(branches) == len(given) > 0 and all(each.required for each in branches):
            found.told[f"Give {' or '.join(_telling_apart(each) for each in branches)}."] = None
            found.required |= {name: None for name in branches[0].required if all(name in e.required for e in branches)}
    return found


def _telling_apart(branch: _Members) -> str:
    """What it needs, and each property that it allows only one value, as in (action="delete", id)."""
    shown = {name: name for name in branch.required or branch.offered}
    for name, schemas in branch.offered.items():
        only, *others = schemas.values()
        values = [only["const"]] if isinstance(only, dict) and "const" in only else listed(dig(only, "enum"))
        if len(values) == 1 and not others:
            shown[name] = f"{name}={to_text(values[0])}"
    return f"({', '.join(shown.values()) or 'no arguments'})"


def _loosen(node: Json, remove: Collection[str], references: _References) -> Json:
    if isinstance(node.get("$ref"), str):
        node = _loosen_reference(node, remove, references)
    gone = [key for key in node if key not in _MEANING and (key in remove or (UNKNOWN in remove and _is_unknown(key)))]
    pattern = node.get("pattern")
    if UNANCHORED in remove and isinstance(pattern, str) and not (pattern[:1] == "^" and pattern[-1:] == "$"):
        gone.append("pattern")
    if "patternProperties" in gone:  # or what it allowed would now be forbidden
        gone.append("additionalProperties")
    if not gone:
        return node
    kept = {key: value for key, value in node.items() if key not in gone}
    # The model should still know what is expected.
    told = [f"{key}: {to_text(value)}" for key, value in node.items() if key in gone and _is_worth_telling(key, value)]
    if told and isinstance(description := kept.get("description") or "", str):
        kept["description"] = f"{description} ({', '.join(told)})".lstrip()
    return kept


def _allow_several(node: Json) -> Json:
    """A value may now fit more than one branch, which `oneOf` would refuse."""
    if "oneOf" not in node:
        return node
    rest = {key: value for key, value in node.items() if key != "oneOf"}
    return {"allOf": [rest, {"anyOf": node["oneOf"]}]} if "anyOf" in rest else {**rest, "anyOf": node["oneOf"]}


def _loosen_reference(node: Json, remove: Collection[str], references: _References) -> Json:
    siblings = {key: value for key, value in node.items() if key != "$ref"}
    target = _resolve(node["$ref"], references.root)
    if target is None:
        return siblings if UNKNOWN in remove else node
    if REF_SIBLINGS not in remove or not siblings:
        return node
    return (
        {**target, **siblings}
        if node is references.root or references.take_room_for(target)
        else {"$ref": node["$ref"]}
    )


def _resolve(reference: str, root: Json) -> Json | None:
    start, *steps = reference.split("/")
    node: Any = root if start == "#" else None
    for step in steps:
        if isinstance(node, list):
            node = node[int(step)] if _INDEX.fullmatch(step) and int(step) < len(node) else None
        else:
            node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else None


def _is_unknown(key: str) -> bool:
    return key not in CONSTRAINTS


def _is_worth_telling(key: str, value: Any) -> bool:
    return key in CONSTRAINTS and key != "additionalProperties" and not isinstance(value, dict | list)


def _walk(schema: Any, edit: Callable[[Json], Json]) -> Any:
    """Only where schemas stand: a property may be named `pattern`, and a default may hold anything."""
    if isinstance(schema, list):
        items = [_walk(item, edit) for item in schema]
        return schema if all(new is old for new, old in zip(items, schema, strict=True)) else items
    if not isinstance(schema, dict):
        return schema
    node = edit(schema)
    for key, value in list(node.items()):
        if key in _NESTED and (new := _walk(value, edit)) is not value:
            node = {**node, key: new}
        elif key in _BY_NAME and isinstance(value, dict):
            members = list(value.values())
            if (new := _walk(members, edit)) is not members:
                node = {**node, key: dict(zip(value, new, strict=True))}
    return node
