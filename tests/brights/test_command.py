"""The command bright and swarmlets, through the installed command."""

from ocomb.brights.lines import LONGEST_ANSWER


def test_the_prompt_goes_in_and_the_answer_comes_out(hive):
    hive.ocomb("bee", "add", "echo", "--bright", "command", "--command", "tee said.txt")
    message = "é" * 40_000
    assert message in hive.ocomb("bee", "ask", "echo", message).stdout
    assert (hive.honey / "said.txt").read_text() == message


def test_a_program_may_ignore_its_input_and_say_too_much(hive):
    hive.ocomb("bee", "add", "loud", "--bright", "command", "--command", "seq 2000000")
    asked = hive.ask("loud", "x" * 100_000)
    assert len(asked.stdout) < 2 * LONGEST_ANSWER
    assert "the answer was cut at 1 MiB" in asked.stderr


def test_a_swarmlet_asks_the_model_and_hears_refusals(hive, model):
    (hive.honey / "sibling.py").write_text("NAME = 'the model'")
    (hive.honey / "job.py").write_text(
        "import sibling, swarmlet\n"
        "print(sibling.NAME, 'says', swarmlet.ask(swarmlet.mission(), system='Be brief.'))\n"
        "try:\n    swarmlet.call('launch')\nexcept swarmlet.Refused as refusal:\n    print(refusal)\n"
    )
    hive.use_model(model)
    command = "python3 /ocomb/incell swarmlet job.py"
    hive.ocomb("bee", "add", "job", "--bright", "command", "--command", command, "--provider", "openai")
    model.says("forty-two")
    said = hive.ocomb("bee", "ask", "job", "How many?").stdout
    assert "the model says forty-two\nrefused by ocomb: " in said
    assert [message["content"] for message in model.requests[0].body["messages"]] == [
        "Be brief.",
        "How many?",
    ]
