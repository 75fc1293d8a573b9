"""`--quick` and the list of the tests that it leaves out."""

from tests.conftest import SLOW, slow_tests


def test_each_line_of_the_list_names_tests_that_exist():
    for line in slow_tests():
        file, _, name = line.partition("::")
        path = SLOW.parent / file
        assert path.exists() and (not name or f"def {name}" in path.read_text(encoding="utf-8")), line
