"""Packs the app in a disk image, signed and notarised if the environment has credentials."""

import os
import platform
from collections.abc import Iterator
from pathlib import Path

from project import DIST, VERSION, run

PROGRAMS = ["codesign", "ditto", "hdiutil", "xcrun"]
ADVICE = "Run: xcode-select --install"


def pack(name: str, work: Path, icons: Path) -> Iterator[Path]:
    image, contents = DIST / f"{name}-{VERSION}-macos-{platform.machine()}.dmg", work / "image"
    # PyInstaller has signed the app: with the identity if there is one, and otherwise ad hoc.
    run("codesign", "--verify", "--deep", "--strict", work / "Dunnock.app")
    run("ditto", work / "Dunnock.app", contents / "Dunnock.app")
    (contents / "Applications").symlink_to("/Applications")
    options = "-volname", "Dunnock", "-format", "ULMO", "-ov"
    run("hdiutil", "create", "-srcfolder", contents, *options, image)
    if identity := os.environ.get("MACOS_SIGNING_IDENTITY"):
        run("codesign", "--sign", identity, "--timestamp", image)
    if profile := os.environ.get("MACOS_NOTARY_PROFILE"):
        credentials = ["--keychain-profile", profile]
        if keychain := os.environ.get("MACOS_NOTARY_KEYCHAIN"):
            credentials += ["--keychain", keychain]
        run("xcrun", "notarytool", "submit", image, *credentials, "--wait")
        # This is what fails if Apple has refused the image.
        run("xcrun", "stapler", "staple", image)
    yield image
