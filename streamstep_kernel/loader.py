"""Loads the compiled loops from the cache, and calls them. Importing numba would take 0.3 s."""

import ctypes
import threading
from array import array
from collections.abc import Callable
from typing import Any

lazy import llvmlite.binding as llvm

from streamstep_kernel.cache import LIBRARY, KernelError, ensure_compiled, read_signatures
from streamstep_kernel.memory import INTEGER, Span
lazy from streamstep_kernel.target import create_target_machine

# numba's calling convention: where the result goes, where an exception would, the arguments.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
type AddressOf = Callable[[str], Any]


def _open_kernel(path: str) -> AddressOf:
    if path.endswith(LIBRARY):
        try:
            library = ctypes.CDLL(path)
        except OSError as error:
            raise KernelError(f"{error}. Remove that file, and it is compiled again.") from error
        return lambda name: ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine(jit=True))
    engine.add_object_file(llvm.ObjectFileRef.from_path(path))
    engine.finalize_object()
    return lambda name: engine.get_function_address(name)


def _flatten(arguments: tuple[object, ...], flat: array[int]) -> str:
    """Append the arguments to `flat`, and return their signature: a letter for each."""
    signature = ""
    for argument in arguments:
        if isinstance(argument, Span):
            flat += argument.extent
            signature += argument.code
        elif isinstance(argument, int):
            flat.append(argument)
            signature += INTEGER
        elif isinstance(argument, tuple):
            signature += f"({_flatten(argument, flat)})"
        else:
            signature += f"<{type(argument).__name__}>"
    return signature


class _Native:
    """Has each `@entry` function of `native/` as an attribute. Calls release the GIL."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._address_of: AddressOf | None = None
        self._signatures: dict[str, str] = {}

    def load(self) -> AddressOf:
        """Load the kernel, compiling it if needed, and return its symbol lookup."""
        with self._lock:
            if not self._address_of:
                path = ensure_compiled()
                self._signatures, self._address_of = read_signatures(path), _open_kernel(path)
            return self._address_of

    def __getattr__(self, name: str) -> Callable[..., int]:
        address = self.load()(f"streamstep_{name}")
        if not address:
            raise AttributeError(name)
        function, expected = _ENTRY(address), self._signatures[name]

        def call(*arguments: object) -> int:
            flat = array("q", (0, 0))
            if (actual := _flatten(arguments, flat)) != expected:
                raise TypeError(f"native.{name} takes {expected}, but got {actual}")
            start = flat.buffer_info()[0]
            function(start, start + 8, start + 16)
            return flat[0]

        setattr(self, name, call)
        return call


native = _Native()
