"""What each release of Keras does with masks. A new release needs a change to this file only."""

import re
from collections.abc import Iterable
from enum import Enum

from masklint.errors import UsageError

Release = tuple[int, int]  # Major and minor. `tf.keras` counts as the TensorFlow it came with.
Versions = tuple[Release, ...]
_OLDEST, _NEWEST = (2, 0), (3, 99)
_KERAS_2, _KERAS_3 = (_OLDEST, (2, 99)), ((3, 0), _NEWEST)
ALL_VERSIONS: Versions = tuple((major, minor) for major in (2, 3) for minor in range(40))
KERAS_2 = tuple(release for release in ALL_VERSIONS if release[0] == 2)
KERAS_3 = tuple(release for release in ALL_VERSIONS if release[0] == 3)
# Without a pin, a project is taken to run on the newest release that it allows in each of these.
_IN_USE = {
    "Keras 2": _KERAS_2,
    "Keras 3 before 3.16": ((3, 0), (3, 15)),
    "Keras 3.16": ((3, 16), _NEWEST),
}


class Behaviour(Enum):
    """Something that Keras does, with the first and last release of each stretch that does it."""

    ALWAYS = (_KERAS_2, _KERAS_3)
    NEVER = ()
    IS_KERAS_3 = (_KERAS_3,)
    RECURRENT_LAYERS_PASS_MASKS = ((_OLDEST, (3, 15)),)
    MERGES_PASS_MASKS = (_KERAS_2, ((3, 4), _NEWEST))  # And so do the simple attention layers.
    ATTENTION_ERASES_MASKS = (((3, 8), _NEWEST),)
    # In a functional model, a layer that takes `mask` is given it although it has been erased.
    WIRES_ERASED_MASKS = (((3, 0), (3, 15)),)
    ATTENTION_MISSES_ERASED_MASKS = (((3, 15), _NEWEST),)
    LOSS_COUNTS_MASKED_STEPS = (((2, 4), (2, 10)),)
    HAS_DIVIDE_NO_NAN = (((3, 1), _NEWEST),)
    RUNS_OUR_LAYERS = (((3, 12), _NEWEST),)
    HAS_MEAN_WITH_SAMPLE_WEIGHT = (((3, 7), _NEWEST),)

    def holds_on(self, release: Release) -> bool:
        stretches: tuple[tuple[Release, Release], ...] = self.value
        return any(first <= release <= last for first, last in stretches)


def parse_version(text: str) -> Versions:
    found = re.fullmatch(r"([23])(?:\.(\d{1,3})(?:\.\d+)?)?", text)
    if not found:
        raise UsageError(f"the Keras version should look like 2, 3, 3.15 or 3.16, not {text!r}")
    if found[2] is None:
        return KERAS_2 if found[1] == "2" else KERAS_3
    return versions_of([(int(found[1]), int(found[2]))])


def versions_of(releases: Iterable[Release]) -> Versions:
    """The known releases nearest to these, or all of them if there are none."""
    nearest = {min(max(release, _OLDEST), ALL_VERSIONS[-1]) for release in releases}
    return tuple(sorted(nearest)) or ALL_VERSIONS


def in_use(versions: Versions) -> Versions:
    """The few releases that stand for all of `versions`."""
    groups = ([v for v in versions if first <= v <= last] for first, last in _IN_USE.values())
    return tuple(max(group) for group in groups if group)


def describe(releases: Versions) -> str:
    names = [
        name
        for name, (first, last) in _IN_USE.items()
        if any(first <= release <= last for release in releases)
    ]
    shorter = {
        "Keras 2 and Keras 3 before 3.16": "Keras before 3.16",
        "Keras 3 before 3.16 and Keras 3.16": "Keras 3",
    }
    return shorter.get(" and ".join(names), " and ".join(names))


def can_rely_on(behaviour: Behaviour, versions: Versions) -> bool:
    """Whether a fix may use it. A lower bound that the project states has to be kept."""
    is_bounded = versions[0] not in (KERAS_2[0], KERAS_3[0])
    return all(map(behaviour.holds_on, versions if is_bounded else in_use(versions)))


class Keras:
    """The release that one run assumes. It remembers what it was asked."""

    def __init__(self, release: Release) -> None:
        self.release = release
        self._asked: set[Behaviour] = set()

    def does(self, behaviour: Behaviour) -> bool:
        self._asked.add(behaviour)
        return behaviour.holds_on(self.release)

    def answers_like(self, other: Release) -> bool:
        """Whether the run would have gone the same way on another release."""
        return all(one.holds_on(other) == one.holds_on(self.release) for one in self._asked)
