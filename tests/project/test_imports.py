"""The package's import graph."""

import ast
import graphlib
import subprocess
import sys

from support import ROOT, write_file


def get_module_name(path):
    return ".".join(path.relative_to(ROOT / "deploy").with_suffix("").parts).removesuffix(
        ".__init__"
    )


def list_imports(tree):
    """Yield each name that `tree` imports when it runs, lazily or not."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            yield from list_imports(node)


def test_modules_have_no_import_cycle():
    trees = {
        get_module_name(path): ast.parse(path.read_text())
        for path in (ROOT / "deploy/streamstep").rglob("*.py")
    }
    graph = {
        module: {name if name in trees else name.rpartition(".")[0] for name in list_imports(tree)}
        for module, tree in trees.items()
    }
    graphlib.TopologicalSorter(graph).prepare()


def test_small_count_imports_no_heavy_library():
    write_file("in.txt", "a b\n")
    code = "import sys; from streamstep.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    argv = [sys.executable, "-c", code, "--input", "in.txt", "--output", "out"]
    imported = subprocess.check_output(argv, text=True).split()
    assert not {"boto3", "mrjob", "numba", "numpy", "pyarrow"} & set(imported)
    assert "streamstep.count.task" in imported
