import json
from pathlib import Path

SAMPLES = Path(__file__).with_name("samples")


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text())
