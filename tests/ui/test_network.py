import socket
from contextlib import closing

import httpx2
import keyring
import pytest
from keyring.backends import fail
from PySide6.QtCore import QTimer
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication, QDialog, QLineEdit, QPushButton, QScrollArea

from app.chats.store import ChatStore
from app.opening import model_opener
from app.remote.adding import add_server
from app.remote.names import is_remote
from app.remote.servers import servers
from app.settings import load_settings, save_settings
from engine.stopping import StopFlag
from tests.support.serving import PlayedServer, delta
from ui import shelf
from ui.pages.settings_api import ApiSettings
from ui.preferences import Preferences
from ui.services import Services
from ui.shelf import find_offers

REMOTE = "remote:lab/pear"


@pytest.fixture(autouse=True)
def any_port():
    save_settings(api_port=0)


@pytest.fixture
def server():
    with closing(PlayedServer()) as server:
        yield server


@pytest.fixture
def chatter(launch, model, server):
    """Has had one exchange with a local model, and has a remote one to choose."""

    def open_model(name, *rest):
        return (model_opener(load_settings) if is_remote(name) else model.open)(name, *rest)

    add_server("lab", server.url, "", StopFlag())
    user = launch(services=Services(ChatStore(), Preferences(load_settings()), open_model))
    user.ask("Private")
    return user


def named(parent, kind, name):
    return next(each for each in parent.findChildren(kind) if each.accessibleName() == name)


def answer_dialog(button):
    def answer():
        if dialog := QApplication.activeModalWidget():
            named(dialog, QPushButton, button).click()
        else:
            QTimer.singleShot(5, answer)

    answer()


def status(url, key):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx2.get(f"{url}/models", headers=headers, trust_env=False).status_code


def test_the_api_follows_its_switch_and_its_key(user):
    api = user.services.api
    user.window.show_settings()
    assert (api.url, user.buttons("Copy the key")) == ("", [])
    section = user.window.findChild(ApiSettings)
    named(section, QPushButton, "On").click()
    user.wait(lambda: user.shows("http://127.0.0.1:"))
    user.click("Copy the key")
    key = QGuiApplication.clipboard().text()
    assert status(api.url, key) == 200 and not user.shows(key)
    user.click("New key")
    user.wait(lambda: api.url)
    url = api.url
    assert (status(url, key), status(url, api.key)) == (401, 200)
    with user.qtbot.waitSignals([api.changed] * 2):
        named(section, QPushButton, "Off").click()
    with pytest.raises(httpx2.ConnectError):
        status(url, api.key)


def test_the_api_starts_with_the_window_and_keeps_its_key(launch):
    save_settings(api_enabled=True)
    keys = []
    for _ in range(2):
        user = launch()
        user.wait(lambda user=user: user.services.api.url)
        keys.append(user.services.api.key)
    assert keys[0] == keys[1]


def test_the_api_works_without_a_keyring_and_says_so(user):
    keyring.set_keyring(fail.Keyring())
    user.window.show_settings()
    user.services.preferences.change("api_enabled", True)
    user.wait(lambda: user.shows("lasts until you quit"))
    assert status(user.services.api.url, user.services.api.key) == 200


def test_a_taken_port_is_reported(launch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        save_settings(api_enabled=True, api_port=taken.getsockname()[1])
        user = launch()
        user.wait(lambda: user.shows("another program is using it"))


def test_a_server_is_added_offered_and_removed(user, server, monkeypatch):
    monkeypatch.setattr(shelf, "find_offers", find_offers)
    server.key = "sesame"
    user.window.show_settings()
    user.click("Add a server")
    dialog = user.window.findChild(QDialog)
    for name, text in ("Name", "lab"), ("Address", server.url), ("Key", "wrong"):
        named(dialog, QLineEdit, name).setText(text)
    user.click("Connect")
    user.wait(lambda: user.shows("refused the key"))
    named(dialog, QLineEdit, "Key").setText("sesame")
    user.click("Connect")
    user.wait(lambda: user.shows(f"{server.url} · 1 model"))
    user.wait(lambda: REMOTE in user.window.header.model_names())
    user.click("Remove lab")
    user.click("Remove")
    user.wait(lambda: not user.shows(server.url))
    assert servers() == []


def test_history_goes_to_a_remote_model_only_after_consent(chatter, server):
    chatter.window.choose_model(REMOTE)
    chatter.wait(lambda: chatter.shows("Remote · 127"))
    answer_dialog("Cancel")
    chatter.ask("Next")
    assert (server.bodies, chatter.box.toPlainText()) == ([], "Next")
    server.will_stream(delta(content="half"))
    answer_dialog("Send")
    chatter.ask("")
    assert [m["content"] for m in server.bodies[0]["messages"]] == ["Private", "OK", "Next"]
    chatter.wait(lambda: chatter.shows("connection to lab was lost"))
    assert chatter.messages()[-1] == "half"


def test_retrying_with_a_remote_model_asks_too(chatter, server):
    answer_dialog("Cancel")
    chat = chatter.window.chat
    assert chat.turns.retry(chat.open.last("assistant"), REMOTE) is None
    assert chatter.shows("Nothing was sent to lab") and server.bodies == []


@pytest.mark.parametrize(("button", "requests"), [("Cancel", 0), ("Send", 1)])
def test_a_comparison_asks_before_its_remote_half(chatter, server, button, requests):
    chatter.box.insertPlainText("Which?")
    answer_dialog(button)
    chatter.window.chat.ask_and_compare(REMOTE)
    chatter.wait_for_replies()
    assert len(server.bodies) == requests
    assert chatter.shows("Was not asked.") == (not requests)


def test_the_settings_fit_the_smallest_window(user, server):
    add_server("W" * 40, server.url, "", StopFlag())
    user.services.preferences.change("api_enabled", True)
    user.window.resize(user.window.minimumSize())
    user.window.show_settings()
    user.wait(lambda: user.services.api.url and user.shows("WWW"))
    assert user.window.findChild(QScrollArea, "settings").horizontalScrollBar().maximum() == 0


def test_a_remote_model_is_marked_even_when_its_server_is_down(chatter, server):
    server.close()
    chatter.window.choose_model(REMOTE)
    chatter.wait(lambda: chatter.shows("Remote · Not loaded"))
