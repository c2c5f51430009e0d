# Dunnock starts a login shell to learn the PATH for its servers.
env >shell.environment
