"""Keys and passwords, which live in the system keyring and in no file of ours."""

from collections.abc import Iterator
from contextlib import contextmanager

from engine.errors import DunnockError

_SERVICE = "dunnock"


class NoKeyringError(DunnockError):
    def __init__(self) -> None:
        super().__init__(
            "This computer has no system keyring to keep a key in. "
            "On Linux, install and start GNOME Keyring, KWallet or KeePassXC."
        )


def store_secret(name: str, value: str) -> None:
    import keyring

    with _explained("store a key in"):
        keyring.set_password(_SERVICE, name, value)
    # A keyring that was switched off accepts everything and keeps nothing.
    if value and read_secret(name) != value:
        raise NoKeyringError


def read_secret(name: str) -> str | None:
    import keyring

    with _explained("read"):
        return keyring.get_password(_SERVICE, name)


def forget_secret(name: str) -> None:
    import keyring

    if read_secret(name) is not None:
        with _explained("remove a key from"):
            keyring.delete_password(_SERVICE, name)


@contextmanager
def _explained(action: str) -> Iterator[None]:
    from keyring import errors

    try:
        yield
    except errors.NoKeyringError as error:
        raise NoKeyringError from error
    except errors.KeyringLocked as error:
        raise DunnockError("The system keyring is locked. Unlock it, then try again.") from error
    # The backends let the errors of D-Bus and of the system through.
    except Exception as error:
        raise DunnockError(f"Cannot {action} the system keyring: {error}") from error
