import sys

import pytest

from causalrff.cli import main


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, checks its exit status, and gives all that it printed."""

    def command(*arguments, status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["causalrff", *map(str, arguments)])
        with pytest.raises(SystemExit) as leaving:
            main()
        printed = "".join(capsys.readouterr())
        assert (leaving.value.code or 0) == status, printed
        return printed

    return command
