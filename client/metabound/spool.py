"""Runs on local disk. Many jobs may share a spool: every change is one atomic step, with no lock.

Each experiment has a folder with its `design.json`. A run is a file in `waiting/` until the server
answers; then it is an empty marker in `sent/`, or it moves to `refused/` beside the reason.
"""

import hashlib
import json
import os
import re
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import numpy as np

from metabound.arrays import Array, npz
from metabound.design import Design
from metabound.errors import logger
from metabound.protocol import RunId

State = Literal["waiting", "sent", "refused"]
STATES: tuple[State, ...] = ("waiting", "sent", "refused")
ABANDONED_SECONDS = 24 * 3600


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    with suppress(OSError):  # Windows and some network file systems cannot sync a folder
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


class Spool:
    """One experiment's folder."""

    def __init__(self, folder: Path, design: Design) -> None:
        self.folder, self.design = folder, design

    @classmethod
    def create(cls, root: Path, design: Design) -> "Spool":
        # Runs of another learner, seed or size under the same name must never count as finished.
        identity = design.name, design.tasks, design.samples, design.config, design.series
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        label = re.sub(r"[^A-Za-z0-9_-]", "_", design.name)[:60]
        folder = root / f"{label}-{digest[:16]}"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for state in STATES:
            (folder / state).mkdir(parents=True, exist_ok=True)
        write_atomically(folder / "design.json", json.dumps(asdict(design), indent=1).encode())
        return cls(folder, design)

    @classmethod
    def all_in(cls, root: Path) -> list["Spool"]:
        spools = []
        for path in sorted(root.glob("*/design.json")):
            try:
                spools.append(cls(path.parent, Design(**json.loads(path.read_bytes()))))
            except (ValueError, TypeError) as error:
                logger.warning("metabound: skipped the damaged %s: %s", path, error)
        return spools

    def path(self, state: State, run: RunId) -> Path:
        suffix = "" if state == "sent" else ".npz"
        return self.folder / state / f"{run.supersample}-{run.run}{suffix}"

    def ids(self, state: State) -> set[RunId]:
        names = (path.name for path in (self.folder / state).glob("*"))
        found = (re.fullmatch(r"(\d+)-(\d+)(\.npz)?", name) for name in names)
        return {RunId(int(match[1]), int(match[2])) for match in found if match}

    def save(self, run: RunId, arrays: dict[str, Array]) -> None:
        write_atomically(self.path("waiting", run), npz(**arrays))

    def load(self, run: RunId) -> dict[str, Array]:
        with self.path("waiting", run).open("rb") as file:
            return dict(np.load(file))

    def _move(self, run: RunId, source: State, target: State) -> None:
        (self.folder / target).mkdir(exist_ok=True)  # copying a spool may drop empty folders
        with suppress(FileNotFoundError):  # another job was first
            self.path(source, run).replace(self.path(target, run))

    def _reason(self, run: RunId) -> Path:
        return self.path("refused", run).with_suffix(".txt")

    def mark_sent(self, run: RunId) -> None:
        (self.folder / "sent").mkdir(exist_ok=True)
        self.path("sent", run).touch()
        for path in (self.path("waiting", run), self.path("refused", run), self._reason(run)):
            path.unlink(missing_ok=True)

    def forget(self, run: RunId) -> None:
        self.path("sent", run).unlink(missing_ok=True)

    def mark_refused(self, run: RunId, reason: str) -> None:
        self._move(run, "waiting", "refused")
        write_atomically(self._reason(run), reason.encode())

    def refusals(self, among: Iterable[RunId] | None = None) -> dict[Path, str]:
        """Each refused run's file, and why."""
        reasons, refused = {}, self.ids("refused")
        for run in sorted(refused if among is None else refused.intersection(among)):
            reasons[self.path("refused", run)] = ""
            with suppress(FileNotFoundError):
                reasons[self.path("refused", run)] = self._reason(run).read_text("utf-8")
        return reasons

    def requeue_refused(self) -> None:
        for run in self.ids("refused") - self.ids("waiting"):
            self._move(run, "refused", "waiting")

    def remove_abandoned_drafts(self) -> None:
        """A job that is killed while it writes leaves one."""
        for draft in self.folder.rglob(".*.draft"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                    draft.unlink()
