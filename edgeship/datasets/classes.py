"""The choice of which classes in a labelled set are ships, or whatever else a model finds."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import takewhile

from edgeship.errors import UsageError

_WORDS = {
    "ship": (
        "ship boat vessel watercraft barge tanker tug tugboat ferry ferries yacht trawler dredger "
        "freighter bulker cargo carrier containership warship frigate destroyer cruiser corvette "
        "submarine sailboat motorboat speedboat fishingboat lifeboat catamaran hovercraft dhow roro"
    ),
    "plane": "plane airplane aeroplane aircraft airliner jet",
    "other": (
        "airport helicopter helipad runway harbor harbour port marina dock pier quay jetty bridge "
        "crane tank vehicle car truck bus train person people building roundabout court field "
        "diamond pool stadium station chimney dam overpass windmill turbine platform rig buoy wake "
        "wave cloud land island rock iceberg water sea background"
    ),
}
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_NEGATIONS = {"no", "non", "not"}
_PREPOSITIONS = {"with", "without", "at", "in", "on", "near", "by", "under"}
_SIZES = {"small", "medium", "large", "big"}


@dataclass(frozen=True)
class ClassChoice:
    """The classes to find, those that count neither way, and those that are background."""

    chosen: Sequence[str]
    ignored: Sequence[str] = ()
    background: Sequence[str] = ()

    def describe(self, label: str) -> str:
        """Returns the sentences that tell the user how each class is treated."""
        groups = {
            f"Classes taken as {label}s": self.chosen,
            "Counting neither way": self.ignored,
            "Background": self.background,
        }
        return " ".join(f"{title}: {', '.join(names)}." for title, names in groups.items() if names)


def choose_classes(
    used: Collection[str],
    declared: Collection[str],
    wanted: Sequence[str] | None,
    label: str = "ship",
) -> ClassChoice:
    """Chooses the `wanted` classes or, by default, those whose names leave no doubt.

    `used` are the classes that some annotation has. A set may have `declared` more.
    """
    known = sorted({*used, *declared})
    used = sorted(used)
    matching = [name for name in known if _meaning(name, label) == label]
    unclear = [name for name in used if _meaning(name, label) is None]
    is_unnamed = not declared and all(name.isdigit() for name in used)
    is_only_one = len(used) == 1 and unclear and not matching
    if wanted:
        chosen = _named(wanted, known)
    elif is_unnamed or is_only_one:
        chosen = used
    elif matching and not unclear:
        chosen = [name for name in matching if name in used] or matching
    else:
        raise UsageError(
            f"It is not clear which classes are {label}s. The labels have: {', '.join(used)}. "
            f'Choose with --classes, such as --classes "{",".join((matching or used)[:3])}".'
        )
    others = [name for name in used if name not in chosen]
    return ClassChoice(
        chosen,
        [name for name in others if name in matching],
        [name for name in others if name not in matching],
    )


def _named(wanted: Sequence[str], known: Sequence[str]) -> list[str]:
    """Returns the known classes that are wanted, in any case of letters, and refuses others."""
    folded = {name.casefold() for name in known}
    if missing := [name for name in wanted if name.casefold() not in folded]:
        raise UsageError(
            f"The labels have no class {missing[0]!r}. Give --classes some of: {', '.join(known)}."
        )
    return [name for name in known if name.casefold() in map(str.casefold, wanted)]


def _meaning(name: str, label: str) -> str | None:
    """Returns what a class is, by its last word: an `oil tanker` is a ship, a `ship wake` not."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z]{2})", " ", name)
    words = [word for word in re.findall(r"[^\W\d_]+", spaced.lower()) if word not in _SIZES]
    if _NEGATIONS & set(words):
        return "other"
    words = list(takewhile(lambda word: word not in _PREPOSITIONS, words))  # a `ship in port`
    meanings = {label: label} | _MEANINGS
    last = words[-1] if words else ""
    return meanings.get(last) or meanings.get(last.removesuffix("s"))
