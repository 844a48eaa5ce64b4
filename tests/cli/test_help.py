import re
import shlex

import pytest

from w2v_spark.cli import COMMANDS, train


def test_help_begins_with_examples_and_usual_flags_and_gives_baskets_defaults(run_cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    first_panel = run_cli("train", "--help")[1].partition("╰")[0]
    assert re.search(r"--dim .*default: 100; baskets: 128", first_panel)

    runs = []
    monkeypatch.setattr(train, "train_from_source", lambda settings, _: runs.append(settings))
    lines = " ".join(line.strip("│ ") + "\n" for line in first_panel.splitlines())
    for example in re.findall(r"w2v-spark (train --.*)", lines.replace("\\\n", "")):
        assert run_cli(*shlex.split(example))[0] == 0
    assert [settings.kind.name for settings in runs] == ["text", "baskets", "graphs"]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_no_heading_twice(run_cli, command):
    status, out, _ = run_cli(command, "--help")
    headings = re.findall(r"╭─ (.+?) ─", out)
    assert status == 0
    assert 0 < len(headings) == len(set(headings))
