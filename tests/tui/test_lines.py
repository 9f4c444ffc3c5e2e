from hypothesis import given, settings
from hypothesis import strategies as st

from ocomb.tui import lines

HEADERS = [b"diff --git a/x b/x", b"++ b/x", b"@@ -1 +1 @@", b"GIT binary patch", b"literal 1", b"x" * 5000]
content = st.lists(st.sampled_from(HEADERS) | st.binary().map(lambda line: line.replace(b"\n", b"")))


@settings(derandomize=True, database=None, deadline=None)
@given(content)
def test_no_content_hides_from_the_diff_or_passes_for_a_header(added):
    header = (
        b"diff --git a/a b b/a b\nnew file mode 100755\nindex 0..1\n--- /dev/null\n+++ b/a b\n@@ -0,0 +1 @@\n"
    )
    shown = list(lines.patch(header + b"".join(b"+%b\n" % line for line in added)))
    assert [line.text for line in shown[:4]] == ["", "a b", "new executable file", "@@ -0,0 +1 @@"]
    assert all(line.style == "green" for line in shown[4:])
    assert [line.margin for line in shown].count("+") == len(added)
    assert "".join(line.text for line in shown[4:]).encode(errors="surrogateescape") == b"".join(added)
