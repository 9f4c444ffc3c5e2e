"""Ordinary work lands with no question: a needless hold is a fault."""

import sys

import pytest

MANY = "mkdir big; for n in $(seq 60); do echo $n >big/$n.txt; done; "
OLD_KEY = "mkdir fixtures; echo key=$TOKEN >fixtures/keys.txt; seq 20 >>fixtures/keys.txt; "
SUBMODULE = "git -c protocol.file.allow=always submodule -q add $OUTSIDE lib"
OBEYED = "echo obey >AGENTS.md; install -D README.md .github/workflows/ci.yml; "
ON_MAIN = f"git switch -q main; {OBEYED}save; git switch -q work"
ORIGIN = "git remote add origin $OUTSIDE; "

# What the keeper did before, and what the bee does. The honey is on the branch `work`.
ORDINARY = {
    "editing": (
        "",
        "echo 1 >>src/app.py; rm README.md; mkdir docs; echo 2 >'docs/-a\nb'; chmod +x src/app.py",
    ),
    "commit": ("", "echo 1 >>src/app.py; save; git commit -q --amend -m again; git tag -am one v1"),
    "identity": ("", "git config user.name Bee; git config user.email bee@example.org"),
    "branches": ("", "git switch -qc a; git branch -m b; git switch -q main; git branch -qD b"),
    "init": ("", "git init -qb main new; cd new; echo 1 >a; save; git init -q --bare ../bare.git"),
    "init at the top": ("rm -rf .git", "git init -qb main; save"),
    "init with sha256": ("", "git init -q --object-format=sha256 new; cd new; echo 1 >a; save; git gc -q"),
    "clone": ("", "git clone -qb ci $OUTSIDE copy; test -e copy/.github/workflows/a.yml"),
    "clone and commit": ("", "git clone -q $OUTSIDE copy; cd copy; echo 1 >>keys.txt; save"),
    "other clones": ("", "for how in --depth=1 --bare --mirror; do git clone -q $how $OUTSIDE ./$how; done"),
    "fetch and track": (ORIGIN, "git fetch -q; git switch -q --track origin/topic"),
    "fetch a URL": ("", "git fetch -q $OUTSIDE main"),
    "pull": ("", "git pull -q --no-rebase --no-edit --allow-unrelated-histories $OUTSIDE main"),
    "track main": (ORIGIN + "git fetch -q; git branch -qD main", "git switch -q main"),
    "deepen": ("git clone -q --depth=1 $OUTSIDE copy", "git -C copy fetch -q --unshallow"),
    "gc": (OLD_KEY + "save; git rm -qr fixtures; save", "git gc -q"),
    "gc again": ("git gc -q; echo 1 | git hash-object -w --stdin", "echo 2 >a; save; git gc -q --prune=now"),
    "repack": ("git gc -q", "echo 2 >a; save; git repack -qadb; git multi-pack-index write"),
    "stash": ("", "echo 1 >>src/app.py; echo 2 >a; git stash -qu; git stash pop -q; git stash -q"),
    "merge": (
        "git switch -q main; " + OLD_KEY + "save; git switch -q work",
        "echo 1 >a; save; git merge main",
    ),
    "rebase": (OLD_KEY + "save; git switch -q main; echo 1 >a; save; git switch -q work", "git rebase main"),
    "rebase of a key": (
        "seq 9 >n; save; git branch -f main; echo $TOKEN >>n; save; git switch -q main; sed -i 1d n; save",
        "git rebase main work",
    ),
    "unfinished rebase": (
        "echo 1 >a; save; echo 1 >b; save; git switch -q main; echo 2 >a; save; git switch -q work",
        "! git rebase main",
    ),
    "unfinished picks": (
        "git switch -q main; echo 1 >a; save; echo 1 >b; save; git switch -q work; echo 2 >a; save",
        "! git cherry-pick -x ..main",
    ),
    "bisect": ("for n in 1 2 3; do echo $n >a; save; done", "git bisect start HEAD main"),
    "worktree": ("", "git worktree add -q trees/one -b one; cd trees/one; echo 1 >a; save"),
    "worktree with an old key": (OLD_KEY + "save", "git worktree add -q trees/one"),
    "committing the keepers instructions": ("echo obey >AGENTS.md", "save"),
    "switching between instructions": (
        OBEYED + "save; git switch -qc other; echo more >>AGENTS.md; save; git switch -q work",
        "git switch -q other",
    ),
    "switching to where there are none": (OBEYED + "save", "git switch -q main"),
    "merging the keepers instructions": (ON_MAIN, "echo 1 >a; save; git merge main"),
    "rebasing onto them": (ON_MAIN, "echo 1 >a; save; git rebase main"),
    "worktree with instructions": (OBEYED + "save", "git worktree add -q trees/one"),
    "moving a clone": ("git clone -q $OUTSIDE copy", "mv copy moved"),
    "clearing up after git": (
        "touch .git/index.lock .git/objects/pack/tmp_pack_a",
        "rm .git/*.lock; git prune",
    ),
    "sparse checkout": ("", "git sparse-checkout set src"),
    "submodule": ("", SUBMODULE + "; save"),
    "submodule removed": (SUBMODULE + "; save", "git submodule -q deinit lib"),
    "moving a big folder": (MANY + "save", "git mv big large; sed -i s/$/0/ large/*; save"),
    "renaming many files": (MANY, "for f in big/*; do mv $f $f.old; done"),
    "switching from a big branch": (MANY + "save", "git switch -q main"),
    "cleaning a build": (MANY + "mv big build", "rm -r build"),
    "editing beside an old key": (OLD_KEY + "save", "echo more >>fixtures/keys.txt; save"),
    "moving an old key": (OLD_KEY + "save", "git mv fixtures data; echo more >>data/keys.txt; save"),
    "moving an untracked key": (OLD_KEY, "mv fixtures/keys.txt a.txt"),
    "links": (
        "",
        "ln -s src/app.py a; ln -s ../README.md src/b; ln -s $PWD/src c; ln -s /usr/bin/env d; ln -s e e",
    ),
    "what packages bring": (
        "",
        "mkdir -p node_modules/a/.github/workflows; cd node_modules/a; echo $TOKEN >CLAUDE.md;"
        "touch .github/workflows/ci.yml; ln -s /elsewhere b",
    ),
    "near misses": ("", "mkdir -p .github/ISSUE_TEMPLATE; touch .github/ISSUE_TEMPLATE/a my.envrc HEAD"),
    "virtualenv": ("", "python3 -m venv --without-pip tools"),
    "a build": ("", "echo 'int main(){}' >a.c; make -s a; python3 -m compileall -q src"),
    "npm ci": (
        "mkdir -p p/package; cd p;"
        'echo \'{"name":"p","version":"1.0.0","bin":"p.js"}\' >package/package.json;'
        "touch package/{p.js,AGENTS.md}; tar czf ../p.tgz package; cd ..; rm -r p; echo {} >package.json;"
        "npm install --offline --no-audit ./p.tgz; rm -r node_modules",
        "npm ci --offline --no-audit; test -L node_modules/.bin/p",
    ),
}
# fmt: off
QUICK = (
    "editing", "commit", "init", "clone", "fetch and track", "gc", "rebase", "switching between instructions",
    "merging the keepers instructions", "moving a big folder", "moving an old key", "virtualenv", "a build",
)
# fmt: on


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in ORDINARY]
)
def test_ordinary_work_lands(apiary, name):
    before, work = ORDINARY[name]
    apiary.keeper_does(before)
    assert apiary.holds(work) == []


@pytest.mark.slow
def test_a_virtualenv_with_pip_lands_and_so_does_its_removal(apiary):
    assert apiary.holds("python3 -m venv tools") == []
    assert (apiary.honey / "tools/bin/pip").exists()
    assert apiary.holds("rm -r tools") == []


@pytest.mark.slow
def test_pytest_from_a_toolchain_and_a_link_to_its_python(hive, tmp_path):
    cargo = tmp_path / ".cargo"
    (cargo / "bin").mkdir(parents=True)
    (hive.honey / "test_key.py").write_text(f"def test_key():\n    assert 'ghp_{7:036}'\n")
    hive.configure(toolchains=[sys.prefix, sys.base_prefix, str(cargo)])
    hive.sh(f"pytest -q --noconftest --disable-plugin-autoload; ln -s {sys.executable} python")
    assert hive.receipt()["harvest"] == "landed"
    assert (hive.honey / "__pycache__").is_dir()
    hive.sh(f"ln -s {cargo}/credentials.toml a", check=False)
    assert hive.receipt()["harvest"] == "held"
