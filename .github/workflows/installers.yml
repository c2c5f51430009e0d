name: Installers

on:
  push:
    tags: ["v*"]
  pull_request:
    paths: [".github/workflows/installers.yml", "packaging/**", "pyproject.toml"]
  workflow_dispatch:

permissions:
  contents: read

env:
  PYTHONUTF8: "1"

jobs:
  linux:
    runs-on: ubuntu-24.04
    # A bundle runs on systems as new as the one that built it. The proof needs to mount.
    container:
      image: debian:12
      options: --privileged
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: packaging/linux/install-build-tools
      - run: make prove-installer
      - run: lintian --fail-on error,warning dist/*.deb
      - name: Try the portable archive
        run: |
          mkdir build/portable
          tar --extract --file dist/*.tar.xz --directory build/portable
          xvfb-run python3 packaging/proof/smoke.py build/portable/dunnock/dunnock
      - uses: actions/upload-artifact@v5
        with:
          name: linux
          path: dist/*
      - if: always()
        uses: actions/upload-artifact@v5
        with:
          name: linux-screenshots
          path: build/proof

  linux-cuda:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - run: packaging/linux/install-build-tools
      - run: make installer-cuda
      - name: Try it without a GPU
        run: xvfb-run python3 packaging/proof/smoke.py build/dunnock-cuda/dunnock/dunnock
      - uses: actions/upload-artifact@v5
        with:
          name: linux-cuda
          path: dist/*

  windows:
    runs-on: windows-2025
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: |
          choco install nsis --no-progress
          Add-Content $env:GITHUB_PATH "${env:ProgramFiles(x86)}\NSIS"
      - run: python packaging/installer.py
      - name: Install, try and uninstall
        run: |
          $folder = "$env:LOCALAPPDATA\Programs\Dunnock"
          Start-Process -Wait (Get-Item dist\*-setup.exe).FullName /S
          python packaging/proof/smoke.py "$folder\dunnock.exe" "$folder\dunnockw.exe"
          if ($LASTEXITCODE) { exit $LASTEXITCODE }
          Start-Process -Wait "$folder\uninstall.exe" /S
          if (Test-Path $folder) { throw "The uninstaller left $folder." }
      - uses: actions/upload-artifact@v5
        with:
          name: windows
          path: dist/*

  macos:
    runs-on: macos-15
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Take the credentials, if there are any
        if: github.event_name != 'pull_request'
        run: packaging/macos/import-credentials >>"$GITHUB_ENV"
        env:
          CERTIFICATE: ${{ secrets.MACOS_CERTIFICATE }}
          CERTIFICATE_PASSWORD: ${{ secrets.MACOS_CERTIFICATE_PASSWORD }}
          APPLE_ID: ${{ secrets.APPLE_ID }}
          APPLE_TEAM_ID: ${{ secrets.APPLE_TEAM_ID }}
          APPLE_APP_PASSWORD: ${{ secrets.APPLE_APP_PASSWORD }}
      - run: make installer
      - name: Install and try
        run: |
          hdiutil attach dist/*.dmg -mountpoint build/image
          ditto build/image/Dunnock.app /Applications/Dunnock.app
          hdiutil detach build/image
          python packaging/proof/smoke.py /Applications/Dunnock.app/Contents/MacOS/dunnock
      - uses: actions/upload-artifact@v5
        with:
          name: macos
          path: dist/*
