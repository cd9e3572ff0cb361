"""Which frames of a test set belong together, by the rule that keeps frames on one side of a split."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from paan_monai.data.inspection import inspect
from paan_monai.data.samples import Sample
from paan_monai.data.splits import find_groups
from paan_monai.imaging.discovery import natural_key

Key = tuple[str, str]  # a frame's test set and name


def name_groups(frames: Mapping[Key, tuple[Path | None, str | None]]) -> dict[Key, str]:
    """Name each frame's group after its first frame, given each one's picture and the group that its data names.

    Where a picture is absent or unreadable, only the named group counts.
    """
    sets = defaultdict(list)
    for test_set, name in sorted(frames, key=lambda key: natural_key(key[1])):
        sets[test_set].append((name, *frames[test_set, name]))
    names = {}
    for test_set, own in sets.items():
        seen, _ = inspect([Sample(image, None, given, name) for name, image, given in own if image])
        firsts = {seen[index].sample.name: seen[group[0]].sample.name for group in find_groups(seen) for index in group}
        of_given = {given: firsts[name] for name, _, given in own if given and name in firsts}
        for name, _, given in own:
            names[test_set, name] = firsts.get(name) or (of_given.setdefault(given, name) if given else name)
    return names
