"""The question before a chat's history or files first go to a remote server."""

from PySide6.QtWidgets import QApplication, QDialog

from app.remote.consent import Disclosure
from ui.widgets.dialog import Dialog
from ui.wording import counted

_NAMED_FILES = 5


def ask_consent(disclosure: Disclosure) -> bool:
    server, names = disclosure.server, disclosure.file_names
    contents = [counted(disclosure.messages, "earlier message")] if disclosure.messages else []
    if names:
        more = ", …" if len(names) > _NAMED_FILES else ""
        contents.append(f"{counted(len(names), 'file')} ({', '.join(names[:_NAMED_FILES])}{more})")
    sent = " and ".join(contents)
    text = f"This model is remote, so {sent} from this chat will go to {server.host}."
    if server.is_unencrypted:
        text += " The connection is not encrypted."
    heading = f"Send this to {server.name}?"
    dialog = Dialog(QApplication.activeWindow(), heading, text, "Cancel", "Send")
    return dialog.exec() == QDialog.DialogCode.Accepted
