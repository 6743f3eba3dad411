"""`--where` and `--add-field`: Python expressions over the columns of a batch of records."""

import ast
import builtins
import re
import symtable
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import filterfalse, pairwise, repeat
from numbers import Number
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from streamstep.model.errors import Refused
from streamstep.readers import counters
from streamstep.readers.model import ReadOptions
from streamstep.readers.records import Records

WHOLE_RECORD = "record"
_GLOBALS = {"re": re, "urlsplit": urlsplit}
_JSON_CONSTANTS = frozendict(null=None, true=True, false=False)
# Other built-in names, such as `id` and `type`, are fields unless they are called.
_BUILTIN_VALUES = {"str", "int", "float", "bool", "bytes", "list", "dict", "tuple", "set", "len"}


class _Comparison(NamedTuple):
    """A field that is compared with a literal, or with each item of one."""

    field: str
    operand: str  # The field as the expression writes it.
    literals: tuple[Any, ...]


def _list_literals(nodes: Sequence[ast.expr]) -> list[Any]:
    """Return the values of `nodes` other than None, or [] unless all are scalar literals."""
    with suppress(ValueError, TypeError):
        values = [value for value in map(ast.literal_eval, nodes) if value is not None]
        if all(isinstance(value, (str, bytes, Number)) for value in values):
            return values
    return []


class _FieldRewriter(ast.NodeTransformer):
    """Replaces each field, as in `a`, `a["b"]` or `record["a-b"]`, with a parameter."""

    def __init__(self, text: str) -> None:
        self.parameters: dict[str, str] = {}  # by field
        self.comparisons: list[_Comparison] = []
        scopes, self._free_names = [symtable.symtable(f"lambda: ({text}\n)", "", "eval")], set()
        for scope in scopes:
            scopes += scope.get_children()
            self._free_names |= {
                name.get_name() for name in scope.get_symbols() if name.is_global()
            }
        for name in self._free_names & _JSON_CONSTANTS.keys():
            raise ValueError(f'write {_JSON_CONSTANTS[name]}, or record["{name}"] for a field')

    def _get_field(self, node: ast.expr) -> str | None:
        match node:
            case ast.Name(name) if name in self._free_names and name not in _GLOBALS:
                return name
            case ast.Subscript(ast.Name("record"), ast.Constant(str(key))):
                return key
            case ast.Subscript(parent, ast.Constant(str(key))) if not re.search(r"[.*]|^\d", key):
                return (field := self._get_field(parent)) and f"{field}.{key}"
        return None

    def _replace_field(self, node: ast.expr) -> Any:
        if field := self._get_field(node):
            return ast.Name(self.parameters.setdefault(field, f"_field{len(self.parameters)}"))
        return self.generic_visit(node)

    visit_Subscript = _replace_field

    def visit_Name(self, node: ast.Name) -> Any:
        return node if node.id in _BUILTIN_VALUES else self._replace_field(node)

    def visit_Call(self, node: ast.Call) -> Any:
        if isinstance(function := node.func, ast.Name) and hasattr(builtins, function.id):
            node.func = ast.Constant(None)
            self.generic_visit(node)
            node.func = function
            return node
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        operands = [node.left, *node.comparators]
        for operator, (left, right) in zip(node.ops, pairwise(operands), strict=True):
            pairs = [(left, [right]), (right, [left])]
            if isinstance(operator, ast.In | ast.NotIn):
                pairs = [(left, getattr(right, "elts", []))]
            for operand, others in pairs:
                if (field := self._get_field(operand)) and (literals := _list_literals(others)):
                    self.comparisons.append(_Comparison(field, ast.unparse(operand), (*literals,)))
        node.left, *node.comparators = (
            self._replace_field(operand)
            if isinstance(operand, ast.Name) and not isinstance(node.ops[0], ast.Is | ast.IsNot)
            else self.visit(operand)
            for operand in operands
        )
        return node


class Expression:
    """One condition, or with a `target` one added field."""

    def __init__(self, option: str, text: str, label: str, target: str = "") -> None:
        self.target, self.label, self._description = target, label, f"{option} {text.strip()!r}"
        try:
            tree = ast.parse(text.strip(), mode="eval")
            rewriter = _FieldRewriter(text)
            body = ast.unparse(rewriter.visit(tree))
            self.fields, self._comparisons = list(rewriter.parameters), rewriter.comparisons
            names = "".join(f"{name}," for name in rewriter.parameters.values())
            source = f"lambda rows: [({body}) for ({names}) in rows]"
            self.evaluate_rows: Callable[[Any], list[Any]] = eval(source, dict(_GLOBALS))
        except (SyntaxError, ValueError, RecursionError) as error:
            raise Refused(
                f"{self._description} is not a Python expression: {getattr(error, 'msg', error)}.",
                """Write it as in --where 'language == "en" and score > 0.5'.""",
                code="invalid_expression",
            ) from None

    def find_type_mismatch(
        self, columns: Sequence[Sequence[Any]], verified: set[_Comparison]
    ) -> tuple[str, str] | None:
        """Return the problem and its fix if no value of a field has the type of its literals.

        A comparison that passes is added to `verified`, and is not checked again.
        """
        columns_by_field = dict(zip(self.fields, columns, strict=True))
        for comparison in filterfalse(verified.__contains__, self._comparisons):
            field, operand, literals = comparison
            types = tuple(Number if isinstance(item, Number) else type(item) for item in literals)
            column = columns_by_field.get(field, ())
            value = next((item for item in column if item is not None), None)
            if any(map(isinstance, column, repeat(types))):
                verified.add(comparison)
            elif value is not None:
                problem = (
                    f"{self._description} compares the {type(value).__name__} in {field!r} "
                    f"with the {type(literals[0]).__name__} {literals[0]!r}"
                )
                return problem, _suggest_comparison(operand, value, literals[0])
        return None

    def _suggest_syntax(self, error: Exception) -> str:
        if isinstance(error, TypeError) and re.search(r"\s[&|]\s", self._description):
            return "Join conditions with `and` and `or`, not with `&` and `|`."
        return 'A nested field is written meta["key"].' * isinstance(error, AttributeError)

    def evaluate(
        self, records: Records, counts: Counter[str], verified: set[_Comparison]
    ) -> list[Any]:
        """Return the value for each of `records`: None where a missing field causes an error."""
        records = records.truncate_times()
        columns = [
            records.to_dicts(copy=True) if field == WHOLE_RECORD else records.get_column(field)
            for field in self.fields
        ]
        if mismatch := self.find_type_mismatch(columns, verified):
            raise records.build_error(0, *mismatch, "expression_failed")

        def iterate_rows() -> Any:
            return zip(*columns, strict=True) if columns else [()] * len(records)

        with suppress(Exception):
            return self.evaluate_rows(iterate_rows())
        values = []
        for index, row in enumerate(iterate_rows()):
            try:
                values += self.evaluate_rows([row])
            except Exception as error:
                if None not in row or not isinstance(error, (TypeError, AttributeError)):
                    problem = f"{self._description} raised {type(error).__name__}: {error}"
                    fix = f"Correct the expression. {self._suggest_syntax(error)}".strip()
                    raise records.build_error(index, problem, fix, "expression_failed") from error
                counts[f"Records that lack a field of {self.label}"] += 1
                values.append(None)
        return values


def _suggest_comparison(operand: str, value: Any, literal: Any) -> str:
    """Return a hint with a valid comparison for `operand`, of whose values `value` is one."""
    if isinstance(value, str) and type(literal) in (int, float):
        return f"Convert the string, as in `float({operand}) == {literal!r}`."
    if isinstance(value, list | dict):
        return f"Test its items, as in `{literal!r} in {operand}`."
    if isinstance(value, str | bytes | int | float):
        return f"Use a literal of the field's type, as in `{operand} == {value!r:.80}`."
    return f"Compare its text, as in `str({operand}) == {str(value)!r}`."


@cache
def _compile_expressions(where: tuple[str, ...], add_fields: tuple[str, ...]) -> list[Expression]:
    pending, ordered = [], []
    for number, definition in enumerate(add_fields, 1):
        if not (match := re.fullmatch(r"\s*([^\W\d]\w*)\s*=(?!=)(.*)", definition, re.DOTALL)):
            raise Refused(
                f"--add-field {definition!r} is not of the form NAME=EXPRESSION.",
                "Write it as in --add-field 'host=urlsplit(url).hostname'.",
                code="invalid_expression",
            )
        pending.append(Expression("--add-field", match[2], f"--add-field {number}", match[1]))
    for number, text in enumerate(where, 1):
        condition = Expression("--where", text, f"--where {number}")
        roots = {field.partition(".")[0] for field in condition.fields}
        while any(added.target in roots or WHOLE_RECORD in roots for added in pending):
            ordered.append(pending.pop(0))
        ordered.append(condition)
    return ordered + pending


def compile_expressions(options: ReadOptions) -> list[Expression]:
    """Return the expressions in the order of evaluation: a field is added as late as possible."""
    return _compile_expressions(tuple(options.where), tuple(options.add_fields))


def list_input_fields(options: ReadOptions) -> list[str]:
    """Return the fields that the expressions of `options` read from the input."""
    fields, added = [], set()
    for expression in compile_expressions(options):
        fields += [field for field in expression.fields if field.partition(".")[0] not in added]
        added.add(expression.target)
    return list(dict.fromkeys(fields))


def apply_expressions(
    records: Records, options: ReadOptions, counts: Counter[str], verified: set[_Comparison]
) -> Records:
    """Return the records that meet all conditions of `options`, with the added fields.

    `verified` is shared by the batches of one split, and starts empty.
    """
    for expression in compile_expressions(options):
        values = expression.evaluate(records, counts, verified)
        if expression.target:
            records = records.add_column(expression.target, values)
        elif removed_count := (mask := list(map(bool, values))).count(False):
            counts[f"Records removed by {expression.label}"] += removed_count
            if not (records := records.filter(mask)):
                break
    return records


def evaluate_on_constants(
    constants: Mapping[str, Any], options: ReadOptions, counts: Counter[str]
) -> bool | None:
    """Return whether a file with these `constants` meets all conditions, or None if it depends."""
    values, is_decided = dict(constants), True
    for expression in compile_expressions(options):
        try:
            row = [values[field] for field in expression.fields]
            if expression.find_type_mismatch([[value] for value in row], set()):
                raise TypeError
            values[expression.target] = expression.evaluate_rows([row])[0]
        except Exception:  # If it is an error, `evaluate` reports it with a record.
            values.pop(expression.target, None)
            is_decided = False
            continue
        if not expression.target and not values[""]:
            counts[counters.SKIPPED_SPLITS] += 1
            return False
    return is_decided or None
