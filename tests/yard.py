"""A honey with its store, and scripts run on its stages by real bwrap."""

import itertools
import os
import stat
import subprocess
from pathlib import Path

from ocomb.hive.settings import DEPENDENCY_FOLDERS, SECRET_FILES
from ocomb.propolis.honey import Honey
from ocomb.propolis.mounts import Bind

ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "GIT_CONFIG_GLOBAL": "/dev/null",
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.org",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.org",
}
REPOSITORY = (
    "git init -qb work; mkdir src; echo a >a; echo b >b; echo c >src/c; git add .; git commit -qm first"
)


def sh(folder, script, *wrapper):
    argv = [*wrapper, "bash", "-ec", script]
    done = subprocess.run(argv, cwd=folder, env=ENVIRONMENT, capture_output=True, errors="surrogateescape")
    assert done.returncode == 0, done.stderr
    return done.stdout


def bwrap(stage, folder):
    argv = ["bwrap", "--unshare-user", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    for mount in stage.mounts:
        if isinstance(mount, Bind):
            argv += ["--bind", mount.source, mount.target]
        else:
            argv += ["--overlay-src", *mount.lowers, "--overlay", mount.upper, mount.work, mount.target]
    return [*argv, "--chdir", folder]


def snapshot(folder):
    """Every path beneath `folder`, with its type, mode and content."""
    found = {}
    for above, folders, files in os.walk(folder):
        for path in (Path(above, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            found[str(path.relative_to(folder))] = (stat.filemode(mode), content)
    return found


class Yard:
    def __init__(self, folder, store, copy=False):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.store, self.copy = folder, store, copy
        self.honey = Honey(folder, store)
        self.ids = (f"c{number}" for number in itertools.count())

    def keeper(self, script):
        return sh(self.folder, script)

    def stage(self, **options):
        defaults = {"read": ["."], "hide": SECRET_FILES, "dependency_folders": DEPENDENCY_FOLDERS}
        return self.honey.stage(next(self.ids), copy=self.copy, **defaults | options)

    def cell(self, stage, script):
        return sh("/", script, *bwrap(stage, self.folder))

    def look(self, script, **options):
        stage = self.stage(**options)
        try:
            return self.cell(stage, script)
        finally:
            stage.close()

    def cycle(self, script, meanwhile="", **options):
        stage = self.stage(**options)
        self.cell(stage, script)
        if meanwhile:
            self.keeper(meanwhile)
        harvest = stage.harvest()
        stage.close()
        return harvest

    def land(self, script, meanwhile="", **options):
        harvest = self.cycle(script, meanwhile, **options)
        self.honey.land(harvest)
        return harvest

    def undo(self, harvest):
        return self.honey.undo(harvest.id, next(self.ids))

    def snapshot(self):
        return snapshot(self.folder)


def paths(harvest):
    return [os.fsdecode(change.path) for change in harvest.changes]
