"""Matching one folder's files with another's by name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from fastsod.support.errors import name_some, raise_problems

_ROLE = "(?:image|img|rgb|depth|gt|mask|left|ori)"
_ROLE_AFFIXES = re.compile(rf"^{_ROLE}[_-]|(?:[_-]{_ROLE})+$", re.IGNORECASE)


def stem(path: PurePath) -> str:
    return unicodedata.normalize("NFC", path.stem)  # macOS stores accents decomposed


def subject(path: PurePath) -> str:
    """The stem without its role: a_left.jpg, a_GT.png and depth_a.png are all about a."""
    return _ROLE_AFFIXES.sub("", stem(path))


def by_subject(paths: Sequence[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[subject(path)].append(path)
    return dict(groups)


class Pairing(NamedTuple):
    """Each path has a partner or a problem."""

    partners: dict[Path, Path]
    problems: dict[Path, str]
    missing: set[Path]  # paths whose problem is that there is no candidate
    spare: list[Path]  # candidates about which there is no path


def pair(paths: Sequence[Path], candidates: Sequence[Path], role: str) -> Pairing:
    """Find the one candidate that belongs to each path."""
    groups, offers = by_subject(paths), by_subject(candidates)
    pairing = Pairing(
        {}, {}, set(), [file for name in offers if name not in groups for file in offers[name]]
    )
    for name, group in groups.items():
        for path in group:
            twins, matches = group, offers.get(name, [])
            if len(group) > 1:  # The affix is what tells these apart, so it is not a role.
                twins = [other for other in group if stem(other) == stem(path)]
                matches = [match for match in matches if stem(match) == stem(path)]
            if len(twins) > 1:
                problem = f"{name_some(twins)} have the same name; remove or rename one"
            elif len(matches) > 1:
                problem = f"{path} has more than one {role}: {name_some(matches)}"
            elif not matches:
                problem = f"{candidates[0].parent} has no {role} for {path.name}"
                pairing.missing.add(path)
            else:
                pairing.partners[path] = matches[0]
                continue
            pairing.problems[path] = problem
    return pairing


def find_partners(paths: Sequence[Path], candidates: Sequence[Path], role: str) -> list[Path]:
    """`pair`, where every path must have its partner."""
    partners, problems, *_ = pair(paths, candidates, role)
    raise_problems(list(dict.fromkeys(problems.values())))
    return [partners[path] for path in paths]
