"""Tell changed code from changed tests, by the names that projects commonly give them."""

from ocomb.guard.harvest.git.folders import has_content
from ocomb.guard.harvest.globs import Globs, Names, glob
from ocomb.hive.settings import Landing
from ocomb.propolis.honey import Change, Harvest
from ocomb.propolis.honey.tree import parent

# fmt: off
_CODE = (
    "c", "cc", "cjs", "clj", "cpp", "cs", "cxx", "dart", "erl", "ex", "go", "h", "hpp", "hs", "java", "js",
    "jsx", "kt", "lua", "m", "mjs", "ml", "php", "pl", "pm", "py", "rb", "rs", "scala", "sh", "svelte",
    "swift", "ts", "tsx", "vue", "zig",
)
_TESTS = (
    "test", "tests", "spec", "__tests__", "testdata", "test_*", "test-*", "test.*", "tests.*", "*_test.*",
    "*-test.*", "*.test.*", "*_spec.*", "*.spec.*", "conftest.py",
)
# fmt: on


def code_and_tests(harvest: Harvest, landing: Landing) -> tuple[list[Change], list[Change]]:
    """A change of mode alone is neither, nor is anything that tools generate."""
    generated = Names((".git", *landing.dependency_folders, *landing.cache_folders))
    test_names = Globs(map(glob, _TESTS))
    endings = tuple(f".{ending}".encode() for ending in _CODE)
    code, tests = [], []
    for change in filter(has_content, harvest.changes):
        same = change.before and change.after and change.before.hash == change.after.hash != ""
        if same or generated.outermost(parent(change.path)):
            continue
        if test_names.covers(change.path):
            tests.append(change)
        elif change.path.lower().endswith(endings):
            code.append(change)
    return code, tests
