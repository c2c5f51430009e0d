"""Models in, events out: no Qt, database, network or settings."""

import os

# ONNX Runtime reads this while it is imported; its API for the same switch comes too late for the
# first event. Every import of it happens below this package, so here is early enough.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
