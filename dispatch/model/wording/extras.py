"""The optional packages, and how to install one. Runners import this: standard library only."""

import shlex
import sys
from dataclasses import dataclass
from importlib.util import find_spec


@dataclass(frozen=True)
class Extra:
    name: str
    module: str
    # As in pyproject.toml. A role's own interpreter has no record of Dispatch to read it from.
    requirement: str
    needed_for: str

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None

    @property
    def advice(self) -> str:
        # The package itself is named, which works however Dispatch was installed: from a clone, a wheel or git.
        pip = [sys.executable, "-m", "pip", "install"]
        if find_spec("pip") is None:
            pip = ["uv", "pip", "install", "--python", sys.executable]
        command = shlex.join([*pip, self.requirement])
        return f"{self.needed_for} needs the {self.name} extra. Install it with: {command}"


POSTGRES = Extra("postgres", "psycopg", "psycopg[binary]>=3.2.1", "PostgreSQL")
PARQUET = Extra("parquet", "pyarrow", "pyarrow>=20", "Parquet")
HERMIT = Extra("hermit", "hermit", "hermit-harness>=0.1,<0.2", "Code that imports hermit")
EXTRAS = (POSTGRES, PARQUET, HERMIT)
