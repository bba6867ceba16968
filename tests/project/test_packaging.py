"""Tests of the installed package's contents and declared dependencies."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def iterate_imported_modules():
    for directory in PYPROJECT["tool"]["setuptools"]["package-dir"].values():
        for file in (ROOT / directory).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module.partition(".")[0]


def test_every_imported_library_is_a_declared_dependency():
    declared = {Requirement(line).name for line in PYPROJECT["project"]["dependencies"]}
    distributions = packages_distributions()
    for module in set(iterate_imported_modules()) - sys.stdlib_module_names - {"threadfold"}:
        assert declared & set(map(canonicalize_name, distributions[module])), module


@pytest.mark.parametrize("directory", ["tests", "benchmarks", "clients", "docs"])
def test_a_development_directory_is_not_importable(directory):
    assert (ROOT / directory).is_dir()
    assert find_spec(f"threadfold.{directory}") is None


def test_every_top_level_package_is_importable():
    names = [file.parent.name for file in ROOT.glob("*/__init__.py")]
    assert "core" in names
    assert [name for name in names if find_spec(f"threadfold.{name}") is None] == []
