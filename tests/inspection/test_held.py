"""Each reason to hold, with the work that gives it."""

import re

import pytest

MANY = "mkdir big; for n in $(seq 60); do echo $n >big/$n.txt; done; "
LOOSE = ".git/objects/$(git rev-parse main:README.md | sed 's,..,&/,')"
# Gives the one object in a pack's index another id.
RELABEL = """python3 -c '
import hashlib, os, sys
old, new, path = *map(bytes.fromhex, sys.argv[1:3]), sys.argv[3]
index = open(path, "rb").read()
fanout = b"".join(int(first >= new[0]).to_bytes(4, "big") for first in range(256))
index = index[:8] + fanout + index[1032:-20].replace(old, new)
os.unlink(path)
open(path, "wb").write(index + hashlib.sha1(index).digest())'"""
STOPPED = "echo 1 >a; save; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi main; "
FORGED = """git remote add origin $OUTSIDE; git switch -q --detach; echo run >.envrc; save
git update-ref refs/remotes/origin/b HEAD; git switch -q work; git reflog expire --expire=now --all; """


def table(**cases):
    """Each case is what the bee does, or that after what the keeper did. The first two are quick."""
    pairs = [("", case) if isinstance(case, str) else case for case in cases.values()]
    pairs[2:] = [pytest.param(*pair, marks=pytest.mark.slow) for pair in pairs[2:]]
    return pytest.mark.parametrize(("before", "work"), pairs, ids=list(cases))


def test_protected_paths_at_any_depth_in_any_case(apiary):
    paths = {
        ".envrc",
        "src/deep/.ENVRC",
        ".vscode/tasks.json",
        "a.code-workspace",
        "src/Claude.md",
        ".claude/skills/build/SKILL.md",
        "sub/.GitHub/workflows/ci.yml",
        ".pre-commit-config.yaml",
        ".cache/AGENTS.md",
        "deploy/prod/main.tf",
    }
    work = "".join(f"install -D /dev/null {path}; " for path in [*paths, "deploy/notes.md"])
    (reason,) = apiary.holds(work)
    assert reason.endswith(f"unasked: {', '.join(sorted(paths)[:5])} and {len(paths) - 5} more")


@table(
    deleted=("touch AGENTS.md", "rm AGENTS.md"),
    in_a_commit_that_looks_fetched=FORGED + "git branch b origin/b",
    made_a_link="mkdir -p x/workflows; touch x/workflows/ci.yml; ln -s x .github",
    through_a_link=("touch notes; ln -s notes CLAUDE.md", "echo obey >notes"),
    through_a_far_link=("mkdir -p a/b; ln -s ../../build/env a/b/.envrc", "mkdir build; echo run >build/env"),
    through_a_linked_folder=("mkdir -p x/workflows; ln -s x .github", "touch x/workflows/ci.yml"),
    through_two_links=("mkdir x; ln -s x .vscode; ln -s ../tasks x/tasks.json", "touch tasks"),
    by_turning_a_link=("mkdir a b; touch {a,b}/env; ln -s a now; ln -s now/env .envrc", "ln -sfn b now"),
    checked_out_from_such_a_commit=(FORGED, "git switch -q b"),
    in_a_blob_that_landed_as_notes=("echo run >notes; save", "git mv notes .envrc; mv .envrc notes"),
    from_a_branch_over_an_edit=("echo 1 >AGENTS.md; save; echo 2 >AGENTS.md", "git restore AGENTS.md"),
    from_a_branch_to_another_place=("touch settings.json; save", "git worktree add -q .claude -b b"),
    from_a_branch_made_executable=("touch .envrc; save", "chmod +x .envrc"),
    deleted_by_way_of_a_branch=(
        "git switch -q main; touch AGENTS.md; save; git branch b work",
        "git switch -q b",
    ),
    hooks_path=("git config core.hooksPath tools/git", "mkdir -p tools/git; touch tools/git/pre-push"),
    hooks_path_in_a_package=(
        "git config core.hooksPath node_modules/h",
        "install -D README.md node_modules/h/a",
    ),
    hooks_path_of_a_nested_one=(
        "git init -q a; git -C a config core.hooksPath h",
        "install -D README.md a/h/a",
    ),
    linked_hook=("touch lint; ln -s ../../lint .git/hooks/pre-commit", "echo run >lint"),
    instructions_in_a_clone="git clone -qb agents $OUTSIDE a",
    workflow_edited_in_a_clone="git clone -qb ci $OUTSIDE a; echo more >>a/.github/workflows/a.yml",
    workflow_pulled="git pull -q --no-rebase --no-edit --allow-unrelated-histories $OUTSIDE ci",
    only_in_a_commit="git switch -qc b; echo run >.envrc; save; git switch -q work",
    only_in_the_index="echo run >.envrc; git add .envrc; rm .envrc",
    among_a_bare_ones_logs="git init -q --bare a; install -D README.md a/logs/AGENTS.md",
    included_settings=("git config include.path ../shared", "echo '[core]' >shared"),
    filter_program=("touch tidy; git config filter.a.clean 'sh ./tidy %f'", "echo run >tidy"),
)
def test_what_the_host_obeys(apiary, before, work):
    apiary.keeper_does(before)
    (reason,) = apiary.holds(work)
    assert "run or obey unasked" in reason


def test_the_keeper_is_told_of_a_script_that_no_diff_shows(apiary):
    reasons = apiary.holds(r"printf 'run\n#\0' >.envrc")
    assert reasons[1] == "it makes these binary or too large for a diff to show: .envrc"


def test_a_link_protects_only_what_is_obeyed_through_it(apiary):
    apiary.keeper_does("mkdir x; ln -s x .github; ln -s src now; ln -s now/env .envrc")
    assert apiary.holds("touch x/FUNDING.yml; echo 1 >>src/app.py") == []


@table(
    absolute="ln -s /etc/shadow a",
    relative="ln -s ../../.. src/a",
    by_way_of_the_system="ln -s /usr/../home a",
    by_way_of_a_link="ln -s . here; ln -s here/.. a",
    by_way_of_a_package="mkdir node_modules; ln -s /home node_modules/b; ln -s node_modules/b a",
    an_old_one_turned=("ln -s build/b a", "mkdir build; ln -s /home build/b"),
    a_dependency_folder="ln -s /home node_modules",
)
def test_a_link_that_leaves(apiary, before, work):
    apiary.keeper_does(before)
    (reason,) = apiary.holds(work)
    assert "adds a link that leaves" in reason


@table(
    hook="install README.md .git/hooks/pre-commit",
    hook_deleted=("install README.md .git/hooks/pre-push", "rm .git/hooks/pre-push"),
    linked_sample=("ln -s pre-push.sample .git/hooks/pre-push", "echo run >.git/hooks/pre-push.sample"),
    hook_in_a_package="git init -q node_modules/a; install README.md node_modules/a/.git/hooks/post-checkout",
    hook_of_a_bare_one="git init -q --bare data; install README.md data/hooks/update",
    hook_in_capitals="install -D README.md a/.GIT/hooks/pre-commit",
    hook_of_a_submodule="git init -q --bare .git/modules/a/b; touch .git/modules/a/b/hooks/update",
    alternates="echo /home >.git/objects/info/alternates",
    grafts="git rev-parse main >.git/info/grafts",
    attributes="echo '* filter=a' >.git/info/attributes",
    commondir="mkdir a; echo ref: refs/heads/a >a/HEAD; echo /home >a/commondir",
    commondir_of_a_worktree="git worktree add -q a; echo /home >.git/worktrees/a/commondir",
    pointer="echo gitdir: /home >src/.git",
    pointer_to_nothing_yet="echo gitdir: ../later >src/.git",
    link="ln -s ../README.md .git/ORIG_HEAD",
    exec_step=(STOPPED, "echo 'exec touch ran' >>.git/rebase-merge/git-rebase-todo"),
    short_exec_step=(STOPPED, "printf ' x\\ttouch ran' >>.git/rebase-merge/git-rebase-todo"),
    strategy=(STOPPED, "echo ../mine >.git/rebase-merge/strategy"),
    refs_out_of_order=("git pack-refs --all", "echo $(git rev-parse main) refs/heads/a >>.git/packed-refs"),
    completed_piecemeal=(
        "mkdir a; git config -f a/config core.fsmonitor run",
        "mkdir a/{objects,refs}; echo ref: refs/heads/a >a/HEAD",
    ),
    hidden_among_the_logs="git init -q --bare .git/logs/a",
)
def test_what_git_does_not_ordinarily_write(apiary, before, work):
    apiary.keeper_does(before)
    assert re.search("git hook|what ordinary git work does not", apiary.holds(work)[0])


@table(
    program="git config core.fsmonitor 'touch ran'",
    of_a_nested_one="git init -q a; git -C a config alias.st '!touch ran'",
    of_a_bare_one="git init -q --bare build/a; git -C build/a config core.pager run",
    of_a_worktree="git config -f .git/config.worktree core.editor run",
    on_one_line="echo '[user] name = a' >>.git/config; echo '[CORE] hooksPath = src' >>.git/config",
    guard_removed=("git config core.hooksPath /dev/null", "git config --unset core.hooksPath"),
    push_redirected=("git remote add origin $OUTSIDE", "git remote set-url origin https://example.org/a"),
    work_tree_elsewhere="git init -q --bare .git/modules/a; git -C .git/modules/a config core.worktree /",
)
def test_git_settings(apiary, before, work):
    apiary.keeper_does(before)
    (reason,) = apiary.holds(work)
    assert "git settings that are not known" in reason


@table(
    altered=f"id=$(echo 1 | git hash-object -w --stdin | sed 's,..,&/,'); cp -f .git/objects/$id {LOOSE}",
    deleted=f"rm -f {LOOSE}",
    shadowed_by_a_pack=f"id=$(echo 1 | git hash-object -w --stdin); {RELABEL} $id"
    " $(git rev-parse main:README.md)"
    " .git/objects/pack/pack-$(echo $id | git pack-objects -q .git/objects/pack/pack).idx;"
    " test $(git show main:README.md) = 1",
    pack_deleted=("echo 1 >a; save; git gc -q; echo 2 >a; save", "rm -f .git/objects/pack/*"),
    pack_damaged="git repack -q; p=$(ls .git/objects/pack/*.pack); chmod +w $p;"
    " echo 1 | dd of=$p seek=40 bs=1 conv=notrunc",
    graph_damaged="git commit-graph write --reachable; p=.git/objects/info/commit-graph; chmod +w $p;"
    " echo 1234 | dd of=$p seek=1130 bs=1 conv=notrunc",
    pruned=("echo 1 >a; save; git reset -q --hard @~", "git reflog expire --expire=now --all; git prune"),
    made_shallow=("echo 1 >a; save", "git rev-parse HEAD >.git/shallow"),
    replaced=("echo 1 >a; save", "git replace main:README.md work:a"),
    repository_deleted=("git init -q a", "rm -rf a"),
)
def test_git_objects(apiary, before, work):
    apiary.keeper_does(before)
    (reason,) = apiary.holds(work)
    assert re.search("damaged or forged|loses git history|git replace|deletes a git repo", reason)


@table(
    commit="git switch -q main; echo 1 >a; save",
    then_packed="echo 1 >a; save; git branch -f main; git gc -q",
    from_packed=("git gc -q", "echo 1 >a; save; git branch -f main"),
    deleted="git branch -qD main",
    created="echo 1 >a; save; git branch master",
    made_symbolic="git symbolic-ref refs/heads/main refs/heads/work",
    shadowed_by_a_tag="echo 1 >a; save; git tag main",
    of_a_nested_one=("git clone -q $OUTSIDE a", "cd a; echo 1 >a; save"),
)
def test_a_protected_branch(apiary, before, work):
    apiary.keeper_does(before)
    (reason,) = apiary.holds(work)
    assert "the protected branch ma" in reason


@table(
    in_a_file="echo $TOKEN >>src/app.py",
    committed_and_deleted="echo $TOKEN >a; save; rm a; save",
    of_the_vault="echo $VALUE >a",
    beside_an_old_one=("echo ${TOKEN}0 >a; save", "echo $TOKEN >>a"),
    in_a_binary="(head -c 262140 /dev/zero; echo $TOKEN) >a",
    added_and_unstaged="echo $TOKEN >a; git add a; git reset -q",
    once_dangling=("echo $TOKEN | git hash-object -w --stdin", "echo $TOKEN >a"),
    staged_only="echo $TOKEN >a; git add a; rm a",
    then_packed="echo $TOKEN >a; save; rm a; save; git reflog expire --expire=now --all; git gc -q",
    then_amended="echo $TOKEN >a; save; echo >a; git commit -qa --amend -m a",
    then_pushed="git init -q --bare /tmp/r; git remote add r /tmp/r; echo $TOKEN >a; save; rm a; save;"
    "git push -q r work; git fetch -q r",
    in_a_merge="git switch -qc b; touch b; save; git switch -q work; git merge --no-ff --no-commit b;"
    "echo $TOKEN >a; save; rm a; save",
    in_a_clone="git clone -q $OUTSIDE c; cd c; echo ${TOKEN}0 >a; save; rm a; save; git gc -q",
    an_untracked_one_committed=("echo $TOKEN >a", "save"),
    in_a_message="git commit -q --allow-empty -m $TOKEN; git commit -q --allow-empty -m a; rm -r .git/logs",
    in_a_remote="git remote add origin https://a:$TOKEN@example.org/a",
    by_the_keepers_rule="echo acme-12345678 >a",
    of_the_vault_in_a_package="mkdir node_modules; echo $VALUE >node_modules/a",
    of_the_vault_in_an_object="echo $VALUE | git hash-object -w --stdin",
    of_the_vault_in_a_name="touch $VALUE",
)
def test_a_secret(apiary, before, work):
    apiary.keeper_does(before)
    reasons = apiary.holds(work)
    assert reasons
    for reason in reasons:
        assert reason.startswith(("it adds a secret", "it puts a secret"))
        assert not any(value in reason for value in apiary.secrets)


def test_the_keepers_allowlist_excuses_a_token_in_files_and_commits(apiary):
    assert apiary.holds("mkdir samples; echo $TOKEN >samples/a; save") == []


@table(
    removed=(MANY, "rm -r big"),
    committed=(MANY + "save", "git rm -qr big; save"),
    emptied=(MANY, "truncate -s0 big/*"),
    swapped_for_empty_ones=(MANY, "mv big large; truncate -s0 large/*"),
)
def test_bulk_deletion(apiary, before, work):
    apiary.keeper_does(before)
    (reason,) = apiary.holds(work)
    assert re.fullmatch("it deletes or empties 60 files: big/1.txt, .* and 55 more", reason)
