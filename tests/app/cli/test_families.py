import json

import pytest

from tests.support.checkpoints import FAMILIES
from tests.support.talking import talking_copy


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_completes_a_turn(cli, name, tmp_path):
    folder = talking_copy(name, tmp_path / name)
    result = cli("run", folder, "Hello", "--max-tokens", 6, "--seed", 1, "--threads", 1, "--json")
    assert result.exit_code == 0, result.stderr
    reply = json.loads(result.stdout)
    assert reply["prompt_tokens"] == len("user: Hello assistant:")
    assert reply["finish_reason"] in ("length", "stop") and reply["completion_tokens"] >= 1
