"""A real Ollama and a real model, which is too small to be an agent but does speak the protocol."""

import json
import os
import socket
import subprocess
from urllib.request import urlopen

import pytest
from hives import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

# The model's own template knows no tools. This one shows it two calls to imitate and, once it
# has a result, something else to say.
MODELFILE = '''
FROM /var/cache/ocomb-tests/small-model
PARAMETER top_k 1
PARAMETER repeat_penalty 1
PARAMETER num_thread 1
PARAMETER num_predict 48
PARAMETER stop <|im_end|>
TEMPLATE """{{ $done := false }}{{ range .Messages }}{{ if eq .Role "tool" }}{{ $done = true }}{{ end }}
{{- end }}{{ if $done }}<|im_start|>user
Say hello.<|im_end|>
{{ else }}{{ if .Tools }}<|im_start|>user
Run: echo one > one.txt<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "shell", "arguments": {"command": "echo one > one.txt"}}</tool_call><|im_end|>
<|im_start|>user
Run: date > now.txt<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "shell", "arguments": {"command": "date > now.txt"}}</tool_call><|im_end|>
{{ end }}{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls -}}
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{- end }}</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}{{ end }}<|im_start|>assistant
"""
'''


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1"}
    (folder / "Modelfile").write_text(MODELFILE)
    with subprocess.Popen(["ollama", "serve"], env=env) as server:
        try:
            until(lambda: subprocess.run(["ollama", "list"], env=env, capture_output=True).returncode == 0)
            subprocess.run(["ollama", "create", "small"], env=env, cwd=folder, check=True)
            yield url
        finally:
            server.terminate()


@pytest.fixture
def hive(hive, ollama):
    hive.configure(providers={"ollama": {"url": ollama, "api": "ollama"}, "openai": {"url": f"{ollama}/v1"}})
    return hive


@pytest.mark.parametrize("bright", ["ollama", "openai"])
def test_a_real_models_tool_call_lands(hive, ollama, bright):
    hive.ocomb("bee", "add", "mia", "--bright", bright, "--model", "small")
    hive.configure("mia", context=3072)
    hive.ocomb("bee", "ask", "mia", "Run: echo two > two.txt")
    assert (hive.honey / "two.txt").read_text() == "two\n"
    usage = hive.receipt()["usage"]
    assert usage["input"] > 50
    assert usage["output"] > 10
    if bright == "ollama":
        with urlopen(f"{ollama}/api/ps") as loaded:
            assert json.load(loaded)["models"][0]["context_length"] == 3072


def test_a_model_that_is_not_there_is_named(hive):
    hive.ocomb("bee", "add", "mia", "--bright", "ollama", "--model", "absent")
    asked = hive.ask("mia", "hello")
    assert asked.returncode != 0
    assert "absent" in asked.stderr
