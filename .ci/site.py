"""Hooks for MkDocs. They add the pages that are not in `docs/`, and mend the links to those."""

import inspect
import operator
import re
from pathlib import Path

from mkdocs.structure.files import File

import qjit

ROOT = Path(__file__).parents[1]


def _entry(name):
    value = operator.attrgetter(name)(qjit)
    text = re.sub(r"(?m)^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", inspect.getdoc(value))
    text = re.sub(r"(?m)^    (\w[\w, ]*): ", r"- `\1`: ", text.replace("Args:\n", ""))
    if isinstance(value, type) and issubclass(value, Exception):
        return f"### {name}\n\n{text}"
    parameters = [
        x.replace(annotation=x.empty) for x in inspect.signature(value).parameters.values()
    ]
    return f"### {name}\n\n**`{name}{inspect.Signature(parameters)}`**\n\n{text}"


def _docstrings():
    """An entry for each name of the API reference, under the same headings."""
    listed = (ROOT / "docs/api.md").read_text("utf-8").partition("## Commands")[0]
    lines = re.findall(r"^(## .*)|^\| `([\w.]+)[(`]", listed, re.MULTILINE)
    return "\n\n".join(["# Docstrings", *(title or _entry(name) for title, name in lines)])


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
