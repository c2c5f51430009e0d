; Installs for one user, with no administrator. Chats and models lie elsewhere, and are never touched.

Unicode true
ManifestDPIAware true
RequestExecutionLevel user
SetCompressor lzma

!include LogicLib.nsh
!include MUI2.nsh
!include WinMessages.nsh
!include WordFunc.nsh

!define LISTING "Software\Microsoft\Windows\CurrentVersion\Uninstall\Dunnock"
!define MUI_ICON "${ICON}"
!define MUI_UNICON "${ICON}"
!define MUI_FINISHPAGE_RUN "$INSTDIR\dunnockw.exe"
!define MUI_UNCONFIRMPAGE_TEXT_TOP "Dunnock will be removed. Your chats, settings and models stay."

Name "Dunnock"
OutFile "${INSTALLER}"
InstallDir "$LOCALAPPDATA\Programs\Dunnock"
BrandingText "Dunnock ${VERSION}"

!insertmacro MUI_PAGE_WELCOME
!insertmacro MUI_PAGE_INSTFILES
!insertmacro MUI_PAGE_FINISH
!insertmacro MUI_UNPAGE_CONFIRM
!insertmacro MUI_UNPAGE_INSTFILES
!insertmacro MUI_LANGUAGE "English"

; Windows lets nobody write to a program that is running.
!macro WaitUntilClosed PROGRAM
  ${DoWhile} ${FileExists} "$INSTDIR\${PROGRAM}"
    ClearErrors
    FileOpen $0 "$INSTDIR\${PROGRAM}" a
    ${IfNot} ${Errors}
      FileClose $0
      ${Break}
    ${EndIf}
    ${IfNot} ${Cmd} `MessageBox MB_RETRYCANCEL "Close Dunnock to go on." /SD IDCANCEL IDRETRY`
      Abort "Dunnock is running."
    ${EndIf}
  ${Loop}
!macroend

; Only what the installer put there, in case the folder holds anything else.
!macro RemoveProgram
  !insertmacro WaitUntilClosed dunnock.exe
  !insertmacro WaitUntilClosed dunnockw.exe
  Delete "$INSTDIR\dunnock.exe"
  Delete "$INSTDIR\dunnockw.exe"
  RMDir /r "$INSTDIR\_internal"
!macroend

; SIGN is + or -. A PATH that is too long for NSIS to hold is left as it is.
!macro ChangePath SIGN
  ReadRegStr $0 HKCU Environment Path
  StrLen $1 "$0;$INSTDIR;"
  ${If} $0 != ""
  ${AndIf} $1 < ${NSIS_MAX_STRLEN}
    ${WordAdd} "$0" ";" "${SIGN}$INSTDIR" $0
    WriteRegExpandStr HKCU Environment Path "$0"
    SendMessage ${HWND_BROADCAST} ${WM_SETTINGCHANGE} 0 "STR:Environment" /TIMEOUT=2000
  ${Else}
    DetailPrint "PATH was not changed."
  ${EndIf}
!macroend

Section
  ; A library that the last version left could be loaded in place of a new one.
  !insertmacro RemoveProgram
  SetOutPath "$INSTDIR"
  File /r "${BUNDLE}\*"
  WriteUninstaller "$INSTDIR\uninstall.exe"
  ; A shortcut starts in this folder.
  SetOutPath "$PROFILE"
  CreateShortcut "$SMPROGRAMS\Dunnock.lnk" "$INSTDIR\dunnockw.exe"
  !insertmacro ChangePath +

  WriteRegStr HKCU "${LISTING}" DisplayName "Dunnock"
  WriteRegStr HKCU "${LISTING}" DisplayVersion "${VERSION}"
  WriteRegStr HKCU "${LISTING}" DisplayIcon "$INSTDIR\dunnockw.exe"
  WriteRegStr HKCU "${LISTING}" Publisher "The Dunnock authors"
  WriteRegStr HKCU "${LISTING}" InstallLocation "$INSTDIR"
  WriteRegStr HKCU "${LISTING}" UninstallString '"$INSTDIR\uninstall.exe"'
  WriteRegStr HKCU "${LISTING}" QuietUninstallString '"$INSTDIR\uninstall.exe" /S'
  WriteRegDWORD HKCU "${LISTING}" NoModify 1
  WriteRegDWORD HKCU "${LISTING}" NoRepair 1
SectionEnd

Section Uninstall
  !insertmacro RemoveProgram
  !insertmacro ChangePath -
  Delete "$SMPROGRAMS\Dunnock.lnk"
  Delete "$INSTDIR\uninstall.exe"
  RMDir "$INSTDIR"
  DeleteRegKey HKCU "${LISTING}"
SectionEnd
