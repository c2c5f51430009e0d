<?xml version="1.0" encoding="UTF-8"?>
<component type="desktop-application">
  <id>$id</id>
  <name>Dunnock</name>
  <summary>Chat with open models on your own computer</summary>
  <metadata_license>MIT</metadata_license>
  <project_license>MIT</project_license>
  <description>
    <p>
      Dunnock downloads open language models, or opens those that you have, and runs them on your
      processor or GPU. Nothing leaves the computer unless you ask.
    </p>
    <ul>
      <li>Keeps, searches and exports your chats</li>
      <li>Reads text, PDF and Word files</li>
      <li>Calls tools, its own and those of MCP servers</li>
      <li>Has a command line and an OpenAI-compatible API</li>
    </ul>
  </description>
  <launchable type="desktop-id">dunnock.desktop</launchable>
  <provides>
    <binary>dunnock</binary>
  </provides>
  <content_rating type="oars-1.1"/>
  <releases>
    <release version="$version" date="$day"/>
  </releases>
</component>
