"""Compiles every `@entry` function with numba, and stores them all in one file."""

import ctypes
import os
import pkgutil
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

import llvmlite.binding as llvm
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from streamstep_kernel import native
from streamstep_kernel.cache import LIBRARY, OBJECT, append_trailer
from streamstep_kernel.memory import INTEGER, Bytes, Ints, Positions, Span
from streamstep_kernel.native.intrinsics import BYTES, INTS, OPTIONS, POSITIONS
from streamstep_kernel.target import create_target_machine

MAX_PROCESSES = 4  # Each takes about 200 MB.


def _get_numba_type(annotation: Any) -> Any:
    simple = {int: types.int64, bool: types.int64, Bytes: BYTES, Ints: INTS, Positions: POSITIONS}
    if annotation in simple:
        return simple[annotation]
    fields = [_get_numba_type(field) for field in get_type_hints(annotation).values()]
    return types.BaseTuple.from_types(fields, annotation)


def _format_signature(annotated: Any) -> str:
    """Describe a function's arguments, or a named tuple's fields, as the loader does."""
    kinds = (kind for name, kind in get_type_hints(annotated).items() if name != "return")
    return "".join(
        kind.code
        if issubclass(kind, Span)
        else INTEGER
        if issubclass(kind, int)
        else f"({_format_signature(kind)})"
        for kind in kinds
    )


def _wrap_flat_arguments(function: Any) -> Any:
    """Wrap `function` so that it takes its arguments as the loader flattens them."""
    hints = get_type_hints(function.py_func)
    arguments = types.Tuple([_get_numba_type(hints[name]) for name in hints if name != "return"])

    def load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Spans and tuples are made of 64-bit fields only, so the flat array is their layout.
        pointer = context.get_value_type(arguments).as_pointer()
        return builder.load(builder.inttoptr(values[0], pointer))

    typer: Callable[[Any, Any], Any] = lambda _, address: (arguments(types.int64), load)  # noqa: E731
    unpack = intrinsic(typer)
    return njit(types.int64(types.int64), **OPTIONS)(lambda address: function(*unpack(address)))


def _find_entries() -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for found in pkgutil.iter_modules(native.__path__):
        for name, function in vars(import_module(f"{native.__name__}.{found.name}")).items():
            if (
                getattr(function, "is_entry", False)
                and entries.setdefault(name, function) is not function
            ):
                raise NameError(f"Two @entry functions are named {name}.")
    return entries


def _compile_shard(shard: int, shard_count: int) -> llvm.ModuleRef:
    program = llvm.parse_assembly(str(ir.Module()))
    for name, function in list(_find_entries().items())[shard::shard_count]:
        (compiled,) = _wrap_flat_arguments(function).overloads.values()
        code = llvm.parse_assembly(compiled.library.get_llvm_str())
        for defined in code.functions:
            if defined.name == compiled.fndesc.mangled_name:
                defined.name = f"streamstep_{name}"
            elif not defined.is_declaration:
                defined.linkage = "internal"  # numba's names are unique only within a process.
        program.link_in(code)
    return program


def _compile_program() -> llvm.ModuleRef:
    """Compile on several cores, except in a Hadoop task, whose container has little memory."""
    shard_count = (
        1 if "mapreduce_task_id" in os.environ else min(os.cpu_count() or 1, MAX_PROCESSES)
    )
    command = [sys.executable, "-m", "streamstep_kernel.compiler", "--shard"]
    children = [
        subprocess.Popen([*command, str(shard), str(shard_count)], stdout=subprocess.PIPE)
        for shard in range(1, shard_count)
    ]
    program = _compile_shard(0, shard_count)
    for child in children:
        bitcode = child.communicate()[0]
        if child.returncode:
            raise SystemExit(f"a compiler process ended with status {child.returncode}")
        program.link_in(llvm.parse_bitcode(bitcode))
    return program


def _link(program: llvm.ModuleRef, library: Path) -> None:
    code = library.with_suffix(".unlinked")
    code.write_bytes(create_target_machine(jit=False).emit_object(program.clone()))
    try:
        # A shipped runtime has its linker beside the interpreter, which is not on PATH.
        search_path = os.pathsep.join([*os.get_exec_path(), os.path.dirname(sys.executable)])
        linker = shutil.which("ld", path=search_path) or "ld"
        command = [linker, "-shared", "-z", "noexecstack", "-o", str(library), str(code)]
        subprocess.run(command, check=True, capture_output=True)
    finally:
        code.unlink()
    ctypes.CDLL(str(library))


def store_kernel(stem: str) -> str:
    """Write the kernel to `stem` plus a suffix, and return it: LIBRARY if a linker is found."""
    entries = _find_entries()
    program, partial = _compile_program(), Path(f"{stem}.partial")
    try:
        _link(program, partial)
        suffix = LIBRARY
    except OSError, subprocess.CalledProcessError:
        partial.write_bytes(create_target_machine(jit=True).emit_object(program))
        suffix = OBJECT
    signatures = {name: _format_signature(function.py_func) for name, function in entries.items()}
    content = append_trailer(partial.read_bytes(), signatures)
    partial.unlink()  # This process has it loaded, so it must not change in place.
    partial.write_bytes(content)
    partial.chmod(0o644)
    partial.replace(stem + suffix)
    return suffix


if __name__ == "__main__":
    if sys.argv[1] == "--shard":
        sys.stdout.buffer.write(_compile_shard(*map(int, sys.argv[2:])).as_bitcode())
    else:
        print(store_kernel(sys.argv[1]))
