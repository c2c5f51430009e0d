import pytest
from click.testing import CliRunner

from app.cli.commands import dunnock


@pytest.fixture
def cli(hub):
    def invoke(*arguments, stdin=None):
        words = [str(argument) for argument in arguments]
        return CliRunner().invoke(dunnock, words, input=stdin, catch_exceptions=False)

    return invoke
