"""Hooks for MkDocs. They add the pages that are not in `docs/`, and mend the links to those."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


class FencedExamples(griffe.Extension):
    """Markdown would take the `>>>` of a docstring's example for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = re.sub(
                r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value
            )


def _docstrings():
    """An entry for each name of the API reference, under the same headings."""
    listed = (ROOT / "docs/api.md").read_text("utf-8").partition("## Commands")[0]
    lines = re.findall(r"^(## .*)|^\| `([\w.]+)[(`]", listed, re.MULTILINE)
    return "\n\n".join(["# Docstrings", *(title or f"::: qjit.{name}" for title, name in lines)])


def on_files(files, config):
    pages = {"docstrings.md": _docstrings()}
    for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md"):
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        pages[name.replace("README", "index")] = re.sub(
            r"\[([^]]*)\]\((examples|LICENSE)\)", r"\1", text
        )
    for example in (ROOT / "examples").glob("*.py"):
        source = example.read_text("utf-8")
        pages[f"examples/{example.stem}.md"] = f"# {example.name}\n\n```python\n{source}```\n"
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(r"\]\(\.\./(examples/\w+)\.py\)", r"](\1.md)", markdown).replace("](../", "](")
