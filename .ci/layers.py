"""Checks that the code depends one way, defines each type once, and spells flags only in cli/."""

import ast
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Graph = dict[str, set[str]]

# A file may include what is in its own layer or an earlier one of its stack. It belongs to the
# longest path here that its own starts with.
BASE = [
    ["src/base/", "include/numcheck/error.hpp", "include/numcheck/name.hpp"],
    ["include/numcheck/", "src/core/"],
]
STACKS = [
    [
        *BASE,
        ["formats/store/", "formats/codecs/"],
        ["formats/containers/container.hpp"],
        ["formats/containers/numpy/", "formats/containers/hdf5/"],
        ["formats/containers/pickle/"],
        ["formats/containers/torch/"],
        ["formats/containers/"],
        ["formats/names/"],
        ["formats/dump/"],
        ["formats/layouts/"],
        ["formats/catalog/"],
        ["formats/flight/"],
    ],
    *(
        [
            *BASE,
            ["src/classify/"],
            ["src/kernels/"],
            ["src/gpu/"],
            ["src/engine/"],
            ["src/cluster/"],
            ["src/cause/"],
            [command],
        ]
        for command in ("src/scan/", "src/diff/", "src/show/", "src/flight/")
    ),
    [
        *BASE,
        ["src/classify/"],
        ["cli/render/"],
        ["cli/flags/", "cli/mpi/"],
        ["cli/commands/"],
        ["cli/main.cpp"],
    ],
    [
        ["python/numcheck/_rules.py"],
        ["python/numcheck/sink/"],
        ["python/numcheck/chain/"],
        ["python/numcheck/capture/"],
        ["python/numcheck/"],
    ],
]
PLACES = {place for stack in STACKS for layer in stack for place in layer}

STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
# The HDF5 helper's one argument is not for users.
FLAG = re.compile(r"(?<![\w-])--(?!hdf5-helper)[a-z]|numcheck (scan|diff|ls|show|flight)\b")
DEFINITION = re.compile(r"(?:struct|class|union|enum(?: class)?) (\w+)(?: final)?(?: : .*)? \{")


def includes(path: Path, root: Path) -> Iterator[Path]:
    for name in re.findall(r'^#include "(.*)"', path.read_text(), re.M):
        yield from (each for each in (root / name, root / "include" / name) if each.exists())


def imports(path: Path) -> Iterator[Path]:
    """Those inside functions and under TYPE_CHECKING count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level > 0:
            target = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for each in (target, *(target / alias.name for alias in node.names)):
                if each.with_suffix(".py").exists():
                    yield each.with_suffix(".py")


def read_graph(root: Path) -> Graph:
    graph: Graph = {}
    for folder in ("cli", "formats", "include", "src", "python/numcheck"):
        for path in sorted((root / folder).rglob("*")):
            if path.suffix in (".cpp", ".hpp", ".cu", ".py"):
                used = imports(path) if path.suffix == ".py" else includes(path, root)
                graph[str(path.relative_to(root))] = {str(each.relative_to(root)) for each in used}
    return graph


def place_of(file: str) -> str:
    return max((place for place in PLACES if file.startswith(place)), key=len, default="")


def may_use(user: str, used: str) -> bool:
    for stack in STACKS:
        heights = {place: height for height, layer in enumerate(stack) for place in layer}
        if heights.get(place_of(used), len(stack)) <= heights.get(place_of(user), -1):
            return True
    return False


def wrong_ways(graph: Graph) -> Iterator[str]:
    for user, all_used in graph.items():
        if not place_of(user):
            yield f"{user}: its folder is in no layer; add it to .ci/layers.py"
        for used in sorted(all_used):
            if not may_use(user, used):
                yield f"{user}: it uses {used}, which is not in a layer below it"


def circles(graph: Graph) -> Iterator[str]:
    """A source and its header count as one."""
    modules: Graph = {}
    for user, all_used in graph.items():
        own = user.rpartition(".")[0]
        modules.setdefault(own, set()).update(
            {each.rpartition(".")[0] for each in all_used} - {own}
        )
    try:
        TopologicalSorter(modules).prepare()
    except CycleError as error:
        yield "these use each other in a circle: " + ", ".join(error.args[1])


def spelled_flags(graph: Graph, root: Path) -> Iterator[str]:
    for file in graph:
        if file.startswith(("formats/", "include/", "src/")):
            for text in STRING.findall((root / file).read_text()):
                if FLAG.search(text):
                    yield f"{file}: {text} is for cli/ to say; give the Message a Topic or a Remedy"


def linked_types(text: str) -> Iterator[str]:
    """The full names of the types outside unnamed namespaces, in clang-format's layout."""
    scopes: list[str] = []
    for line in text.splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif (defined := DEFINITION.match(line)) and all(scopes):
            yield "::".join([*scopes, defined[1]])


def defined_twice(graph: Graph, root: Path) -> Iterator[str]:
    """The linker would silently use one type's templates for both."""
    homes: dict[str, str] = {}
    for file in graph:
        if not file.endswith(".py"):
            for name in linked_types((root / file).read_text()):
                if homes.setdefault(name, file) != file:
                    yield f"{file}: {name} is also defined in {homes[name]}; rename one"


def main(root: Path) -> int:
    graph = read_graph(root)
    faults = [*wrong_ways(graph), *circles(graph), *spelled_flags(graph, root)]
    faults += defined_twice(graph, root)
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parent.parent)))
