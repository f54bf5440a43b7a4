"""What an install holds. `.ci/check-installs` goes on to install it, and run the demo."""

import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]


def source_files():
    """Each file of the source tree, with the name of the package that it lies in."""
    for package, folder in SETUPTOOLS["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):
            inner = path.relative_to(ROOT / folder).parts
            is_link = f"{package}.{inner[0]}" in SETUPTOOLS["package-dir"]
            if path.is_file() and not is_link and "__pycache__" not in inner:
                yield ".".join([package, *inner[:-1]]), path


def test_every_folder_of_code_is_a_listed_package():
    folders = {package for package, path in source_files() if path.suffix == ".py"}
    assert sorted(SETUPTOOLS["packages"]) == sorted(folders)


def test_every_file_that_is_not_code_is_listed_as_data():
    data = {path for _, path in source_files() if path.suffix != ".py"}
    folders = {package: path.parent for package, path in source_files()}
    listed = SETUPTOOLS["package-data"].items()
    found = [set(folders[package].glob(name)) for package, names in listed for name in names]
    assert all(found)
    assert data == set().union(*found)


def test_help_needs_no_heavy_import():
    command = [sys.executable, "-X", "importtime", "-m", "flowgraph", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "argparse" in imported
    assert not {"numba", "shapely", "h3", "pandas"} & set(imported)
