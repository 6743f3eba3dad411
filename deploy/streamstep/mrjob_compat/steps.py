"""Turns an MRJob, and the options that mrjob has combined for it, into steps."""

import json
import os
import re
import shlex
import sys
import sysconfig
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from mrjob.conf import combine_jobconfs
from mrjob.job import MRJob

from streamstep.model import settings
from streamstep.model.errors import Refused
from streamstep.model.job import Step
from streamstep.mrjob_compat import options, shell, task
from streamstep.runners.shipping import sanitize_name
lazy from streamstep.mrjob_compat import inline

_TASK_PACKAGE = "streamstep_mrjob"
# mrjob is pure Python, so the nodes need no package index. It imports the other two, which left
# the standard library in Python 3.12 and 3.13.
_MRJOB_PACKAGES = ("mrjob", "distutils", "pipes")
_ROLES = ("mapper", "combiner", "reducer")
_SCRIPT = {"type": "script"}  # a part of a step that is only the job's Python code
_KEY_FIELDS = "stream.num.map.output.key.fields"
_SORT_VALUES = {_KEY_FIELDS: "2", settings.PARTITIONER_OPTIONS: "-k1,1"}
# A job that overrides one of these keeps mrjob's own task loops.
_TASK_METHODS = (
    "run_mapper", "run_combiner", "run_reducer", "map_pairs", "combine_pairs", "reduce_pairs",
    "_combine_or_reduce_pairs", "_wrap_protocols", "_read_input",
)  # fmt: skip
_FIELDS_BY_HADOOP_FLAG = {
    "-partitioner": "partitioner",
    "-inputformat": "input_format",
    "-outputformat": "output_format",
}


def check_step_type(description: dict[str, Any], step_num: int) -> None:
    """Raise Refused unless streamstep can run the step `description` at index `step_num`."""
    if description["type"] != "streaming":
        raise Refused(
            f"Step {step_num + 1} is a {description['type']} step, and streamstep runs only "
            "streaming steps.",
            "Rewrite that step with a mapper and a reducer, or run this job with mrjob.",
            code="unsupported_step",
            step=step_num + 1,
        )
    if description.get("input_manifest") and step_num:
        raise Refused(
            f"Step {step_num + 1} has a mapper_raw.",
            "Only the first step can.",
            code="unsupported_step",
            step=step_num + 1,
        )


class StepBuilder:
    """Builds the steps of `job` from the options of `runner`, a subclass of RunnerMixin.

    With `simulates_mrjob`, the steps behave as on mrjob's local runners where Hadoop differs.
    `input_names` then gives each input file's path as the user wrote it.
    """

    def __init__(
        self,
        job: Any,
        runner: Any,
        simulates_mrjob: bool,
        input_names: dict[str, str] | None = None,
    ) -> None:
        self._input_names = input_names or {}
        self._job, self._runner, self._opts = job, runner, runner._opts
        self._simulates_mrjob = simulates_mrjob
        self._is_inline = runner.alias == "inline"
        self._is_local = runner.alias in ("inline", "local")
        self._python_bin = self._opts.get("task_python_bin") or self._opts.get("python_bin")
        self._has_standard_tasks = all(
            getattr(type(job), name) is getattr(MRJob, name) for name in _TASK_METHODS
        )
        self._extra = _parse_hadoop_arguments(self._opts.get("hadoop_extra_args") or ())
        self._setup = [] if self._is_inline else self._build_setup_commands()
        self._env = {str(k): str(v) for k, v in {**self._extra["env"], **runner._cmdenv()}.items()}

    def build_steps(self) -> list[Step]:
        """Return one Step for each of the job's steps."""
        return [self._build_step(step_num) for step_num in range(self._runner._num_steps())]

    def _build_setup_commands(self) -> list[str]:
        files, commands = self._runner._working_dir_mgr, []
        for path in self._opts["py_files"]:
            files.add("file", path)
            named = {"type": "file", "path": path}
            commands.append(["export PYTHONPATH=", named, ":$PYTHONPATH"])
        return [shell.format_command(tokens, files) for tokens in (*commands, *self._runner._setup)]

    def _build_step(self, step_num: int) -> Step:
        runner, description = self._runner, self._runner._get_step(step_num)
        parts = {role: description[role] for role in _ROLES if role in description}
        if "combiner" in parts and not self._simulates_mrjob:
            # mrjob runs a combiner without a reducer too, and Hadoop does not.
            parts.setdefault("reducer", {"type": "command", "command": "cat"})
        sorts_values = bool(runner._sort_values) and "reducer" in parts
        jobconf = self._combine_jobconf(description, sorts_values)
        spec = self._build_spec(description, parts, jobconf)
        if spec["combines_in_mapper"]:
            del parts["combiner"]
        generated = {task.SPEC_FILE: json.dumps(spec, indent=2)}
        if self._simulates_mrjob and parts.get("reducer", _SCRIPT) != _SCRIPT:
            parts["reducer"] = {**parts["reducer"], "key_fields": spec["key_fields"]}
        commands = {
            role: self._build_command(step_num, role, parts[role], generated) for role in parts
        }
        if "combiner" in commands and self._simulates_mrjob:
            generated["streamstep-map-and-combine.sh"] = shell.build_map_and_combine_script(
                commands["mapper"], commands.pop("combiner"), bool(runner._sort_values)
            )
            commands["mapper"] = "sh -e streamstep-map-and-combine.sh"
        is_last = step_num == runner._num_steps() - 1
        by_first_field = settings.KEY_FIELD_PARTITIONER if sorts_values else None
        classes: dict[str, Any] = {
            "partitioner": runner._partitioner or by_first_field,
            "input_format": None if step_num else runner._hadoop_input_format,
            "output_format": runner._hadoop_output_format if is_last else None,
        }
        classes = {name: value or self._extra.get(name) for name, value in classes.items()}
        libjars = self._opts["libjars"]
        if self._simulates_mrjob:  # Its local runners ignore what needs Java, and warn of that.
            libjars, classes = (), {"partitioner": by_first_field}
        step = Step(
            mapper=commands.get("mapper", "cat"),
            combiner=commands.get("combiner"),
            reducer=commands.get("reducer", "NONE"),
            files=self._list_files(),
            archives=self._list_uploads("archive"),
            settings=jobconf,
            env={name: value for name, value in self._env.items() if not self._is_exported(name)},
            libjars=libjars,
            **classes,
        ).replace_plan(
            generated_files=generated,
            reduces_empty_input=self._simulates_mrjob,
        )
        if spec["reads_files"]:
            jobconf[settings.IGNORE_KEY] = "true"
            step = replace(step, settings=jobconf, input_format=settings.NLINE_FORMAT).replace_plan(
                lists_input=True
            )
        return _disable_added_tab(step) if self._simulates_mrjob else step

    def _combine_jobconf(self, description: dict[str, Any], sorts_values: bool) -> dict[str, str]:
        """Combine all jobconf. A step's own wins, under a setting's old or new name."""
        single_attempt = {f"mapreduce.{phase}.maxattempts": 1 for phase in ("map", "reduce")}
        layers: list[dict[str, Any]] = [
            single_attempt if self._simulates_mrjob else {},
            _SORT_VALUES if sorts_values else {},
            self._opts["jobconf"],
            self._extra["jobconf"],
            description.get("jobconf", {}),
        ]
        renamed = (
            {
                next(iter(settings.rename_deprecated_keys({name: ""}))): value
                for name, value in layer.items()
            }
            for layer in layers
        )
        return dict(combine_jobconfs(*renamed))

    def _build_spec(
        self, description: dict[str, Any], parts: dict[str, Any], jobconf: dict[str, str]
    ) -> dict[str, Any]:
        """Return the contents of SPEC_FILE, which the `task` package reads."""
        standard = self._has_standard_tasks
        maps = standard and parts.get("mapper", {}).get("type") == "script"
        combines, reduces = (parts.get(role) == _SCRIPT for role in _ROLES[1:])
        has_plain_keys = not self._runner._sort_values and not jobconf.keys() & {
            _KEY_FIELDS,
            "stream.map.output.field.separator",
        }
        return {
            **self._locate_job(),
            "arguments": self._runner._mr_job_extra_args(),
            "has_standard_tasks": standard,
            "combines_in_mapper": maps and combines and has_plain_keys,
            "packs": maps and reduces and "combiner" not in parts,
            "simulates_mrjob": self._simulates_mrjob,
            "input_names": self._input_names,
            "error_file": self._runner.error_file,
            "key_fields": settings.get_int(jobconf, _KEY_FIELDS, 1),
            "reads_files": bool(description.get("input_manifest")),
            "is_inline": self._is_inline,
        }

    def _locate_job(self) -> dict[str, Any]:
        """Return how a task loads the job: as __main__, by import, or from a pickle."""
        job_class, script = type(self._job), os.path.abspath(self._runner._script_path)
        module = sys.modules[job_class.__module__]
        name = getattr(module.__spec__, "name", "")
        is_main = job_class.__module__ == "__main__"
        if is_main:
            runs_script = self._job._cl_args == sys.argv[1:] and runs_from_command_line(self._job)
        else:  # mrjob's other runners run the class's file as a script, whoever imported it.
            runs_script = not self._is_inline and _calls_run(script, job_class)
        pickled, saved_attributes = None, None
        if self._is_inline and not runs_script and (is_main or "<" in job_class.__qualname__):
            pickled = inline.serialize_job_class(job_class)
        elif self._is_inline and not runs_script:
            saved_attributes = inline.serialize_attributes(job_class)
        in_package = self._is_local and "." in name
        return {
            "script": script if self._is_inline else self._get_script_name(),
            "module": name if in_package else None,
            "module_files": [script] if in_package else [],
            "class_name": None if runs_script else job_class.__qualname__,
            "pickled_class": pickled,
            "attributes": saved_attributes,
            "defined_in": [os.getcwd(), job_class.__qualname__] if self._is_inline else None,
            "python_path": _get_user_python_path() if self._is_local else [],
        }

    def _get_script_name(self) -> str:
        return sanitize_name(self._runner._working_dir_mgr.name("file", self._runner._script_path))

    def _list_uploads(self, upload_type: str) -> list[str]:
        named = self._runner._working_dir_mgr.name_to_path(upload_type)
        script = self._runner._script_path
        return [
            f"{path if '://' in path else os.path.abspath(path)}#"
            + (sanitize_name(name) if path == script else name)
            for name, path in sorted(named.items())
        ]

    def _list_files(self) -> list[str]:
        files = [*self._list_uploads("file"), f"{Path(task.__file__).parent}#{_TASK_PACKAGE}"]
        if self._runner._bootstrap_mrjob() or not self._python_bin:
            # PathFinder bypasses the import hook through which setuptools replaces distutils.
            specs = filter(None, map(PathFinder.find_spec, _MRJOB_PACKAGES))
            files += [f"{Path(str(spec.origin)).parent}#{spec.name}" for spec in specs]
        return files

    def _is_exported(self, name: str) -> bool:
        """Return whether a script must export `name`: -cmdenv cannot prepend, or keep a space."""
        return " " in self._env[name] or self._prepends_to(name)

    def _prepends_to(self, name: str) -> bool:
        return name == "PYTHONPATH" or (self._is_local and name.endswith("PATH"))

    def _build_command(
        self, step_num: int, role: str, part: dict[str, Any], generated: dict[str, str]
    ) -> str:
        """Return the task's command, and add the shell script that it needs to `generated`."""
        python = self._python_bin
        script_lines = [
            shell.format_export(name, value, self._prepends_to(name))
            for name, value in self._env.items()
            if self._is_exported(name)
        ]
        filters = [part["pre_filter"]] if "pre_filter" in part else []
        if "key_fields" in part:
            filters.insert(0, shell.build_tab_filter(part["key_fields"]))
        if part["type"] == "command":
            script_lines.append('PATH="$PATH:$PWD"')
            argv = shlex.split(part["command"])
        else:
            argv = ["-m", _TASK_PACKAGE, f"--step-num={step_num}", f"--{role}"]
            if self._should_skip_rehearsal(step_num):
                script_lines.insert(0, shell.SKIP_REHEARSAL)
            if self._setup:
                script_lines += shell.build_setup_lines(self._setup, python or ["python3"])
            if not (script_lines or filters or python):
                return " ".join(["python3", *argv])
            argv = [*(python or [sys.executable if self._simulates_mrjob else "python3"]), *argv]
        name, pipeline = f"streamstep-{role}.sh", " | ".join([*filters, f"exec {shlex.join(argv)}"])
        generated[name] = "\n".join([*script_lines, pipeline, ""])
        return " ".join([*(self._opts.get("sh_bin") or ["sh", "-e"]), name])

    def _should_skip_rehearsal(self, step_num: int) -> bool:
        """Return whether the step needs whole files, or has setup commands meant for the nodes."""
        reads_files = self._runner._get_step(step_num).get("input_manifest")
        return bool(reads_files) or not all(map(shell.is_plain_export, self._setup))


def runs_from_command_line(job: Any) -> bool:
    """Return whether `job` reached its runner through MRJob.run(), as it will in a task."""
    frame: Any = sys._getframe()
    while frame and frame.f_code is not MRJob.execute.__code__:
        frame = frame.f_back
    return bool(frame) and frame.f_locals["self"] is job


def _calls_run(script: str, job_class: type) -> bool:
    call = rf"\b{job_class.__name__}(\(\))?\.run\(\)"
    return bool(re.search(call.encode(), Path(script).read_bytes()))


def _get_user_python_path() -> list[str]:
    """Return the directories that the script, PYTHONPATH or a test runner added to sys.path."""
    installed = [
        sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")
    ]
    directories = dict.fromkeys(map(os.path.abspath, sys.path))
    return [
        directory
        for directory in directories
        if not any(map(Path(directory).is_relative_to, installed))
    ]


def _disable_added_tab(step: Step) -> Step:
    """Stop Hadoop from adding a tab to an output line without one, as mrjob does locally."""
    name = "stream.map.output" if step.reducers == 0 else "stream.reduce.output"
    return replace(step, settings={name: "keyonlytext", **step.settings})


def _parse_hadoop_arguments(arguments: Any) -> dict[str, Any]:
    parsed: dict[str, Any] = {"jobconf": {}, "env": {}}
    argv = iter(arguments)
    for flag in argv:
        if flag == "-verbose":
            continue
        flag, value = ("-D", flag[2:]) if flag[:2] == "-D" and flag[2:] else (flag, next(argv, ""))
        name, equals, setting = value.partition("=")
        if flag in ("-D", "-jobconf", "-cmdenv") and equals:
            parsed["env" if flag == "-cmdenv" else "jobconf"][name] = setting
        elif flag == "-numReduceTasks":
            parsed["jobconf"][settings.REDUCES] = value
        elif flag in _FIELDS_BY_HADOOP_FLAG and value:
            parsed[_FIELDS_BY_HADOOP_FLAG[flag]] = value
        else:
            known = ", ".join(["-D", "-cmdenv", "-numReduceTasks", *_FIELDS_BY_HADOOP_FLAG])
            raise options.build_option_error(
                f"hadoop_extra_args (--hadoop-args) with `{flag} {value}`",
                f"It takes {known}. For files, use --files, --archives or --libjars.",
            )
    return parsed
