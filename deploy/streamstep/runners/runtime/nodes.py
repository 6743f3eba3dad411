"""Decides which Python and packages a job has on a cluster, and binds its commands to them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from streamstep.model.errors import Refused
from streamstep.model.job import Job
from streamstep.model.listener import Listener
from streamstep.runners.runtime import interpreters
from streamstep.runners.runtime.build import PYTHON_VERSION, Runtime
from streamstep.runners.runtime.interpreters import DEFAULT_NAMES
from streamstep.runners.runtime.packages import Packages, Target, install_job_packages
from streamstep.runners.shipping import ShippedFile, ShippedStep
from streamstep.storage import bundle
from streamstep.streaming.commands import join_command, split_command

RUNTIME, PACKAGES = "streamstep-runtime", "streamstep-packages"
RUNTIME_PYTHON = f"{RUNTIME}/bin/python3"
SHIMS = "streamstep-bin"
SYSTEM_PYTHONS = ("/usr/bin/python3", "/bin/python3")


@dataclass(frozen=True)
class NodeEnvironment:
    """The Python interpreters and packages of a job's tasks on a cluster."""

    python: str | None = None  # the default interpreter, if it is not the runtime
    system_version: str | None = None  # of the nodes' own python3, if it is known
    # A bootstrap action may have installed packages for the nodes' own python3.
    keeps_system_python: bool = False
    directory: str = ""  # where the archives are unpacked; by default, in each task's directory
    runtime: Runtime | None = None
    packages: Packages | None = None
    has_foreign_packages: bool = False  # They were built for another interpreter than the default.

    @property
    def archives(self) -> dict[str, Runtime | Packages]:
        """What must be unpacked on the nodes, by the name of its directory there."""
        archives = {RUNTIME: self.runtime, PACKAGES: self.packages}
        return {name: archive for name, archive in archives.items() if archive}

    @property
    def executable(self) -> str:
        """The default interpreter's path, as a task sees it."""
        return self.python or os.path.join(self.directory, RUNTIME_PYTHON)

    @property
    def task_argv(self) -> tuple[str, ...]:
        """The command that starts Python for our own tasks. -E makes it ignore PYTHONPATH."""
        return (self.executable, "-E") if self.has_foreign_packages else (self.executable,)

    @property
    def python_path(self) -> list[str]:
        """The directories that the tasks' PYTHONPATH needs."""
        return [os.path.join(self.directory, PACKAGES)] if self.packages else []

    def is_default(self, interpreter: str) -> bool:
        """Return whether `interpreter`, as a command names it, means the default interpreter."""
        return interpreter in DEFAULT_NAMES and not self.keeps_system_python

    def get_version(self, interpreter: str) -> str | None:
        """Return the version that `interpreter` has on the nodes, if it is known."""
        if self.is_default(interpreter):
            return self.get_version(self.python) if self.python else PYTHON_VERSION
        if interpreter in (*DEFAULT_NAMES, *SYSTEM_PYTHONS):
            return self.system_version
        return interpreters.parse_version(interpreter)

    def add_runtime(
        self, job: Job, steps: Sequence[ShippedStep], processor: str, listener: Listener
    ) -> NodeEnvironment:
        """Return a copy with the runtime, if `job` or its `steps` with programs need one."""
        has_own_tasks = any(step.plan.planner for step in job.steps)
        version = self.python and self.get_version(self.python)
        if has_own_tasks and version and version != PYTHON_VERSION:
            raise Refused(
                f"--python {self.python} is Python {version}, and this job's tasks need "
                f"Python {PYTHON_VERSION}.",
                "Name that version, or leave out --python to have it shipped.",
                code="invalid_python_option",
            )
        is_used = has_own_tasks or any(self._bind_commands(step) for step in steps)
        return replace(
            self, runtime=Runtime(processor, listener) if is_used and not self.python else None
        )

    def add_packages(
        self,
        job: Job,
        steps: Sequence[ShippedStep],
        processor: str,
        scratch: Path,
        listener: Listener,
    ) -> NodeEnvironment:
        """Return a copy with the packages of `job`, built for the interpreter of its programs."""
        if not (job.pip or job.requirements):
            return self
        names = {name for step in steps for name in interpreters.list_interpreters(step)}
        is_for_tasks = any(map(interpreters.runs_user_code_on_runtime, job.steps)) or (
            not names and any(step.plan.planner for step in job.steps)
        )
        versions = {PYTHON_VERSION} if is_for_tasks else set()
        for name in names or (() if is_for_tasks else ["python3"]):
            if not (version := self.get_version(name)):
                raise Refused(
                    f"The version of {self.python if self.is_default(name) else name} on the "
                    "nodes is not known, so --pip and --requirements cannot install for it.",
                    "Name the interpreter with its version, as in python3.12.",
                    code="unknown_python_version",
                )
            versions.add(version)
        interpreters.check_single_target(versions)
        target = Target.for_nodes(version := versions.pop(), processor)
        packages = install_job_packages(job, target, scratch, listener)
        return replace(self, packages=packages, has_foreign_packages=version != PYTHON_VERSION)

    def bind_step(self, shipped: ShippedStep, has_own_tasks: bool, directory: Path) -> ShippedStep:
        """Return `shipped` with its commands on the default interpreter, and this package added.

        The added files are created in `directory`.
        """
        commands = self._bind_commands(shipped)
        added = _link_own_packages(directory) if commands or has_own_tasks else []
        if any(SHIMS in command for command in commands.values()):
            added.append(self._write_shims(directory / SHIMS))
        files = {file.name: file for file in (*added, *shipped.files)}
        return ShippedStep(replace(shipped.step, **commands), list(files.values()))  # type: ignore[arg-type]

    def _bind_commands(self, shipped: ShippedStep) -> dict[str, str]:
        """Return a new command for each role of `shipped` that uses the default interpreter."""
        commands = {}
        for role, command in shipped.step.commands.items():
            names = interpreters.find_interpreters(command, shipped.files)
            if argv := interpreters.get_bundled_script_argv(command, shipped.files):
                commands[role] = join_command(["env", "PYTHONPATH=.", self.executable, *argv])
            elif shipped.step.plan.runs_edited_scripts:
                commands[role] = join_command(["env", self.executable, *split_command(command)[1:]])
            elif any(map(self.is_default, names)) and "PATH" not in shipped.step.env:
                program, *arguments = split_command(command)
                # Hadoop looks for a program in the task's directory first, and a shell does not.
                file = interpreters.find_shipped_file(program, shipped.files)
                argv = [f"./{file.name}" if file else program, *arguments]
                commands[role] = join_command(["sh", f"{SHIMS}/run", *argv])
        return commands

    def _write_shims(self, directory: Path) -> ShippedFile:
        # -cmdenv can only replace PATH, so a script prepends to it.
        scripts = {"run": f'PATH="$PWD/{SHIMS}:$PATH"\nexec "$@"'}
        shim = interpreters.format_shim(self.executable)
        if not os.path.isabs(self.executable):  # A program may change its working directory.
            shim = f'exec "${{0%/*/*}}/{self.executable}" "$@"'
        scripts |= dict.fromkeys(DEFAULT_NAMES, shim)
        return ShippedFile(SHIMS, interpreters.write_shell_scripts(directory, scripts))


def _link_own_packages(directory: Path) -> list[ShippedFile]:
    """Return streamstep and its kernel as directories to ship, laid out as in a wheel."""
    package = directory / "streamstep"
    (package / "_bundle").mkdir(parents=True)
    for path in bundle.PACKAGE.iterdir():
        if path.name != "_bundle":
            (package / path.name).symlink_to(path)
    for name in bundle.SCRIPT_NAMES:
        (package / "_bundle" / name).symlink_to(bundle.ROOT / name)
    return [ShippedFile(package.name, package), ShippedFile(bundle.KERNEL.name, bundle.KERNEL)]
