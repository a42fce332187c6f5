"""What becomes of a folder's files when the container ends, as far as its mount tells."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    point: Path
    root: str  # the part of its file system that is mounted
    kind: str
    source: str


def mount_of(path: Path) -> Mount | None:
    try:
        lines = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]
    except OSError:
        return None
    found = None
    for line in lines:
        before, _, after = line.partition(" - ")
        root, point = before.split(" ")[3:5]
        point = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), point)
        kind, source = after.split(" ")[:2]
        mount = Mount(Path(point), root, kind, source)
        is_nearer = found is None or len(mount.point.parts) >= len(found.point.parts)
        if is_nearer and path.resolve().is_relative_to(mount.point):
            found = mount
    return found


def container() -> str | None:
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return "pod"
    markers = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
    is_marked = "container" in os.environ or any(map(os.path.exists, markers))
    root = mount_of(Path("/"))
    return "container" if is_marked or (root and root.kind == "overlay") else None


def fate_of(folder: Path) -> tuple[bool, str]:
    """Whether its files outlive the container, and that in words."""
    mount, inside = mount_of(folder), container()
    if mount is None:
        return False, "what it outlives is unknown, as /proc/self/mountinfo cannot be read"
    in_memory = mount.kind in ("tmpfs", "ramfs")
    if inside is None:
        return True, "no container found; it outlives " + (
            "the process" if in_memory else "a reboot"
        )
    if mount.point == Path("/"):
        return False, "it is on the container's own file system, and goes with the container"
    if inside == "pod" and (in_memory or "kubernetes.io~empty-dir" in mount.root):
        return False, "it outlives a restart of the container, but not the pod"
    if in_memory and (mount.source == "shm" or mount.point != Path("/dev/shm")):
        return False, "it is the container's own memory, and goes when the container stops"
    if in_memory:
        return True, "it seems to be the host's, and then outlives the container"
    return True, f"it is a volume ({mount.kind}), and outlives the {inside}"
