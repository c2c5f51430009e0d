import sys
from pathlib import Path

# They are scripts that import each other, since a package of that name would hide `packaging`.
sys.path.append(str(Path(__file__).parents[2] / "packaging"))
