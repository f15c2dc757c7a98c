"""Cuts a library's LLVM module into some that can be compiled at the same time.

It is cut only at functions that LLVM would not inline. Each smaller one goes with its callers.
"""

import re
from collections import Counter
from collections.abc import Sequence

_SYMBOL = re.compile(r"@([\w.]+)")
_LINES_IN_A_SHARD = 4000
_TOO_LONG_TO_COPY = 250


def _name(definition: str) -> str:
    return _SYMBOL.findall(definition.partition("\n")[0])[0]


def _declaration(definition: str) -> str:
    header = definition.partition("\n")[0]
    if header.startswith("define"):
        return "declare " + header.removeprefix("define ").removeprefix("internal ").removesuffix(
            "{"
        )
    return header.replace("= global", "= external global").replace(" zeroinitializer", "")


class _Graph:
    def __init__(self, definitions: Sequence[str]) -> None:
        self.text = {_name(definition): definition for definition in definitions}
        self.uses = {
            name: [x for x in dict.fromkeys(_SYMBOL.findall(text)) if x in self.text and x != name]
            for name, text in self.text.items()
        }
        users = Counter(x for used in self.uses.values() for x in used)
        tables = [name for name, text in self.text.items() if "= private constant" in text]
        in_tables = {x for name in tables for x in self.uses[name]}

        def is_root(name: str, header: str) -> bool:
            if not header.startswith("define internal"):
                return header.startswith("define") or "= global" in header
            is_shared = users[name] > 1 and self.text[name].count("\n") > _TOO_LONG_TO_COPY
            return is_shared or name in in_tables or "noinline" in header

        self.roots = {
            x: None for x, text in self.text.items() if is_root(x, text.partition("\n")[0])
        }

    def with_helpers(self, roots: Sequence[str]) -> dict[str, None]:
        found, waiting = dict.fromkeys(roots), [*roots]
        while waiting:
            new = [x for x in self.uses[waiting.pop()] if x not in found and x not in self.roots]
            found |= dict.fromkeys(new)
            waiting += new
        return found

    def lines(self, roots: Sequence[str]) -> int:
        return sum(self.text[name].count("\n") for name in self.with_helpers(roots))

    def module(self, roots: Sequence[str]) -> str:
        own = self.with_helpers(roots)
        others = dict.fromkeys(x for name in own for x in self.uses[name] if x not in own)
        parts = [_declaration(self.text[name]) for name in others]
        for name in own:
            is_seen_by_all = name in self.roots
            parts.append(self.text[name].replace("define internal ", "define ", is_seen_by_all))
        return "\n\n".join(parts) + "\n"


def shards(definitions: Sequence[str], tag: str) -> list[str]:
    """The modules, longest first. A private function that they share gets `tag` in its name."""
    if sum(text.count("\n") for text in definitions) < 2 * _LINES_IN_A_SHARD:
        return ["\n\n".join(definitions) + "\n"]
    graph = _Graph(definitions)
    groups: list[list[str]] = [[]]
    for root in graph.roots:
        if graph.lines(groups[-1]) >= _LINES_IN_A_SHARD:
            groups.append([])
        groups[-1].append(root)
    private = {x for x in graph.roots if graph.text[x].startswith("define internal")}

    def tagged(symbol: re.Match[str]) -> str:
        return f"{symbol[0]}.{tag}" if symbol[1] in private else symbol[0]

    return sorted((_SYMBOL.sub(tagged, graph.module(group)) for group in groups), key=len)[::-1]
