"""Describes this machine's processor to LLVM."""

import llvmlite.binding as llvm


def get_cpu_features() -> str:
    """Return the processor's features in LLVM's format."""
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on Apple's processors.
        return ""


def create_target_machine(jit: bool) -> llvm.TargetMachine:
    """Return the target for code that LLVM loads itself (`jit`), or for a shared library."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    relocation = {"jit": True} if jit else {"reloc": "pic", "codemodel": "small"}
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=get_cpu_features(), opt=3, **relocation
    )
