"""What the manual shows is promised, and nothing else is. Commands and flags are checked in test_manual.py."""

import re
from importlib import import_module

import pytest

from tests.product.test_manual import PAGES, ROOT

_IMPORT = re.compile(r"^ *from ((?:dispatch|workers)[\w.]*) import ([\w, ]+)", re.MULTILINE)
_CODE_REFERENCE = re.compile(r"\b(workers[\w.]+):(\w+)")
# A sentence such as "These names come from `workers.kernels`:", and the table below it.
_TABLE_OF_NAMES = re.compile(r"come from `([\w.]+)`:\n\n((?:\|.*\n)+)")


def shown_names():
    names = set()
    for file in [*PAGES, *ROOT.glob("examples/**/*.py")]:
        text = file.read_text()
        for module, imported in _IMPORT.findall(text):
            names.update(f"{module}:{name.strip()}" for name in imported.split(","))
        names.update(f"{module}:{name}" for module, name in _CODE_REFERENCE.findall(text))
        for module, table in _TABLE_OF_NAMES.findall(text):
            first_cells = " ".join(row.split("|")[1] for row in table.splitlines())
            names.update(f"{module}:{name}" for name in re.findall(r"(?:^| )`(\w+)", first_cells))
    return names


SHOWN = shown_names()
# What a release's manual showed. Take a name out only with an upgrade step in CHANGELOG.md.
RELEASED = set((ROOT / "tests/product/released-names.txt").read_text().split())


@pytest.mark.parametrize("reference", sorted(SHOWN | RELEASED))
def test_a_name_that_the_manual_shows_or_showed_imports(reference):
    module, _, name = reference.partition(":")
    assert hasattr(import_module(module), name)
