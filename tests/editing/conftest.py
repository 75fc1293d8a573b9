from tests.cli.conftest import mottle, shell

__all__ = ["mottle", "shell"]
