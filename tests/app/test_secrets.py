import keyring
import pytest
from keyring.backends import fail, null
from keyring.errors import KeyringLocked

from app.secrets import forget_secret, read_secret, store_secret
from engine.errors import DunnockError
from tests.support.memory_keyring import memory_keyring  # noqa: F401


def test_a_secret_is_kept_until_it_is_forgotten(dunnock_home):
    store_secret("pear", "sesame")
    assert (read_secret("pear"), read_secret("fig")) == ("sesame", None)
    assert list(dunnock_home.iterdir()) == []
    forget_secret("pear")
    forget_secret("pear")
    assert read_secret("pear") is None


@pytest.mark.parametrize("backend", [fail.Keyring, null.Keyring])
def test_without_a_keyring_storing_is_refused(backend):
    keyring.set_keyring(backend())
    with pytest.raises(DunnockError, match="no system keyring"):
        store_secret("pear", "sesame")


@pytest.mark.parametrize(
    ("error", "message"), [(KeyringLocked(), "Unlock it"), (EOFError("bus gone"), "bus gone")]
)
def test_a_keyring_that_fails_says_why(error, message):
    def refuse(*_):
        raise error

    keyring.get_keyring().get_password = refuse
    with pytest.raises(DunnockError, match=message):
        read_secret("pear")
