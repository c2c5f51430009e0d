"""What the product does, without Qt."""

import os

# huggingface_hub reads this once, while it is imported. Otherwise it would tell the hub about
# the programs on this computer.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
