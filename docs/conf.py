"""Sphinx's settings. The source folder is the repository, so that links work here and there."""

import re
import tomllib
from pathlib import Path

project = "skipper-celery"
version = release = tomllib.loads(Path("../pyproject.toml").read_text())["project"]["version"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "docs/index"
include_patterns = ["docs/**", "CHANGELOG.md", "CONTRIBUTING.md", "tests/README.md"]
include_patterns += ["worker_config/README.md", "examples/*/README.md"]
exclude_patterns = [".*"]
myst_heading_anchors = 3
smartquotes = False  # it would change the messages that readers search for

default_role = "code"
autodoc_member_order = "bysource"
autodoc_class_signature = "mixed"
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = html_copy_source = False


def add_navigation(app, name, source):
    """Make the sidebar from the lists of the index, which the repository shows as they are."""
    if name == root_doc:
        for section in source[0].split("\n## ")[1:]:
            links = re.findall(r"^- \[(.*?)\]\((.*?)\)", section, re.MULTILINE)
            entries = "\n".join(f"{title} <{path}>" for title, path in links)
            caption = section.partition("\n")[0]
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def setup(app):
    app.connect("source-read", add_navigation)
