import pytest

from lmdbvid.cli import main
from tools.support.commands import cli, python

AFTER_THE_PACK = {"export": ["rows.csv"], "select": ["good", "--where", "true"], "remove": ["a.mp4"]}


@pytest.mark.parametrize("name", main.commands)
def test_each_command_has_an_example_and_fails_in_words(name, tmp_path):
    assert f"  lmdbvid {name} " in cli(name, "--help").stdout
    arguments = [tmp_path / f"missing{n}" for n, p in enumerate(main.commands[name].params) if p.required]
    result = cli(name, arguments[0], *AFTER_THE_PACK.get(name, arguments[1:]))
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith(f"Error: {arguments[0]}")


def test_help_loads_nothing_heavy():
    script = """
import sys, lmdbvid.cli
lmdbvid.cli.main(["pack", "--help"], standalone_mode=False)
print(sorted({"av", "lmdb", "numpy", "PIL", "torch", "tqdm"} & sys.modules.keys()))
"""
    assert python("-c", script).endswith("[]\n")


def test_a_pipe_gets_no_progress(folder, tmp_path):
    result = cli("pack", folder, tmp_path / "a.lmdb")
    assert (result.stderr, result.stdout.count("\n")) == ("", 1)
