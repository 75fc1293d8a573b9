import pytest

from mottle.cli.main import main


@pytest.fixture
def mottle(capsys):
    """Runs a command, and returns its exit status, standard output and standard error."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(each) for each in arguments])
        except SystemExit as exit:
            return (exit.code or 0, *capsys.readouterr())
        return (0, *capsys.readouterr())

    return run


@pytest.fixture
def shell(mottle, tmp_path, monkeypatch):
    """As `mottle`, for a whole line, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: mottle(*line.split())
