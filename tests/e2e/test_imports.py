"""The source's imports follow the order of `lib.rs`, and go in no circle."""

import graphlib
import re

from harness import ROOT

SOURCE = ROOT / "src"


def expanded(tree):
    """`a::{b, c::{d}}` gives `a::b` and `a::c::d`."""
    while inner := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        paths = ",".join(inner[1] + leaf for leaf in inner[2].split(",") if leaf)
        tree = tree[: inner.start()] + paths + tree[inner.end() :]
    return [tuple(it for it in path.split("::") if it != "self") for path in tree.split(",")]


def written_imports(file):
    code = file.read_text().split("#[cfg(test)]\nmod tests {")[0]
    trees = re.findall(r"(?m)^(?:pub\S* (?:\S+\) )?)?use ([^;]+);", code)
    return [path for tree in trees for path in expanded(re.sub(r" as \w+|\s", "", tree))]


WRITTEN = {
    file.relative_to(SOURCE).with_suffix("").parts: written_imports(file)
    for file in SOURCE.rglob("*.rs")
    # Oracles and tests may use anything.
    if not {"lib", "main", "testing", "tests"} & {*file.relative_to(SOURCE).with_suffix("").parts}
}


def home(module, path):
    """The file that defines what `module` imports as `path`, if it is one of the crate's."""
    if path[0] == "crate":
        module, path = (), path[1:]
    elif path[0] != "super" and module + path[:1] not in WRITTEN:
        return None
    while path[:1] == ("super",):
        module, path = module[:-1], path[1:]
    while path and module + path[:1] in WRITTEN:
        module, path = module + path[:1], path[1:]
    passed_on = [it for it in WRITTEN.get(module, []) if it[-1:] == path[:1]]
    return home(module, passed_on[0] + path[1:]) if passed_on else module


IMPORTS = {
    module: {found for path in paths if (found := home(module, path))}
    for module, paths in WRITTEN.items()
}


def declared(file):
    return re.findall(r"(?m)^(?:pub )?mod (\w+);", (SOURCE / file).read_text())


def test_modules_import_only_from_those_below_them():
    layers, parts = declared("lib.rs"), declared("decision.rs")

    def depth(module):
        is_a_part = module[0] == "decision" and len(module) > 1
        return layers.index(module[0]), parts.index(module[1]) if is_a_part else 0

    edges = [(module, other) for module, others in IMPORTS.items() for other in others]
    assert (("proxy", "inspect"), ("decision", "route", "inspection")) in edges
    assert [(module, other) for module, other in edges if depth(other) < depth(module)] == []


def test_no_files_import_each_other_in_a_circle():
    def is_family(a, b):
        return a[: len(b)] == b[: len(a)]

    graph = {it: {other for other in IMPORTS[it] if not is_family(it, other)} for it in IMPORTS}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(WRITTEN)
