"""An `operation` block as an operator, and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from circle import schema
from circle.ir import Operator, Tensor
from circle.ir.buffer import Buffer
from circle.ir.opcodes import Opcode, option_tables, plain
from circle.recipe import dialect
from circle.recipe.custom import CUSTOM_OPERATORS, custom_code_for, encode_attributes
from circle.recipe.fields import block, read_bool, read_enum, read_int, read_table, repeated, scalar_text, table_text
from circle.recipe.fillers import Warn
from circle.recipe.syntax import Message, RecipeError, Word, quote
from circle.support.errors import CircleError, suggestion
from circle.support.tables import Table, UnknownTable
from circle.support.text import name_bytes

_FIELDS = (
    *(
        "type",
        "input",
        "output",
        "version",
        "custom_code",
        "custom_options",
        "large_custom_options",
        "custom_options_format",
    ),
    *("builtin_options_type", "intermediate", "mutating_variable_inputs", "debug_metadata_index"),
)
# Options that only repeat how many inputs or outputs there are.
_COUNTS = {Opcode.PACK: "values_count", Opcode.UNPACK: "num", Opcode.SPLIT: "num_splits", Opcode.SPLIT_V: "num_splits"}


def read_operation(message: Message, tensor_named: Callable[[Word], Tensor], warn: Warn) -> Operator:
    word = message.required("type", "an operation")
    custom_code = custom_code_for(word.text)
    opcode = Opcode.CUSTOM if custom_code else dialect.find_type(word.text)
    if opcode is None:
        known = [*map(dialect.type_name, Opcode), *CUSTOM_OPERATORS]
        raise RecipeError(word.at, f"unknown operation type '{word.text}'{suggestion(word.text, known)}")
    if opcode is Opcode.CUSTOM and not custom_code:
        message.required("custom_code", 'an operation of type "Custom"')
    op = Operator(
        opcode,
        tuple([tensor_named(name) if name.text else None for name in message.words("input")]),
        tuple(map(tensor_named, message.words("output"))),
        custom_code=custom_code or message.text("custom_code"),
        intermediates=tuple(map(tensor_named, message.words("intermediate"))),
        mutating_variable_inputs=tuple(map(read_bool, message.words("mutating_variable_inputs"))) or None,
    )
    for name in ("version", "debug_metadata_index"):
        if number := message.word(name):
            setattr(op, name, read_int(number))
    if form := message.word("custom_options_format"):
        op.custom_options_format = read_enum(form, schema.CustomOptionsFormat)
    if large := message.text("large_custom_options"):
        op.large_custom_options = Buffer(name_bytes(large))
    _read_options(message, op, warn)
    return op


def _chosen_table(message: Message, op: Operator) -> type[Table] | None:
    word = message.word("builtin_options_type")
    if word is None:
        return option_tables().get(op.opcode)
    tables = dialect.all_option_tables()
    if word.text != "NONE" and plain(word.text) not in tables:
        raise RecipeError(
            word.at, f"unknown table '{word.text}'{suggestion(word.text, [t.__name__ for t in tables.values()])}"
        )
    return tables.get(plain(word.text))


def _read_options(message: Message, op: Operator, warn: Warn) -> None:
    table, custom = _chosen_table(message, op), CUSTOM_OPERATORS.get(op.custom_code or "")
    own = [dialect.block_name(op.opcode, table)] if table else [custom.block] if custom and custom.block else []
    given = None
    for name, at in message.positions.items():
        if name in _FIELDS or (custom and name == custom.block):
            continue
        owner, owner_table = dialect.block_owner(name)
        if owner is None and owner_table is None and all(name != each.block for each in CUSTOM_OPERATORS.values()):
            raise RecipeError(at, f"an operation has no field '{name}'{suggestion(name, [*_FIELDS, *own])}")
        if owner not in (None, op.opcode) or owner_table is not table or table is None:
            inner = message.message(name)
            if inner and inner.fields:
                warn(
                    at,
                    f"{name} does not belong to {op.kind}, and is ignored as in ONE{suggestion(name, own)}",
                )
        elif given:
            raise RecipeError(at, "the operation's options are given twice")
        else:
            given = message.message(name)
    if "custom_options" in message.fields:
        op.custom_options = name_bytes(message.text("custom_options") or "") or None
    elif custom and op.opcode is Opcode.CUSTOM:
        attributes = read_table(message.message(custom.block or ""), custom.table)
        op.custom_options = encode_attributes(custom.code, attributes)
    if "builtin_options_type" in message.fields and not given:
        op.bare_options_tag = next((tag for tag, member in schema.BuiltinOptions.items() if member is table), 0)
    elif table and (given or op.opcode in _COUNTS):
        op.options = read_table(given, table, _counts(op) if table is option_tables().get(op.opcode) else {})
    else:
        op.options, op.bare_options_tag = _implied(op)


def _counts(op: Operator) -> dict[str, int]:
    return (
        {_COUNTS[op.opcode]: len(op.inputs if op.opcode is Opcode.PACK else op.outputs)} if op.opcode in _COUNTS else {}
    )


def _implied(op: Operator) -> tuple[Table | None, int]:
    return dialect.implied_options(op.opcode, {tensor.dtype for tensor in (*op.operands, *op.outputs)})


def operation_lines(op: Operator, labels: Mapping[Tensor, str]) -> Iterator[str]:
    yield f"type: {quote(dialect.type_name(op.opcode))}"
    if op.custom_code or op.opcode is Opcode.CUSTOM:
        yield f"custom_code: {quote(op.custom_code or '')}"
    if op.version != 1:
        yield f"version: {op.version}"
    for name, tensors in (("input", op.inputs), ("output", op.outputs), ("intermediate", op.intermediates)):
        yield from (f"{name}: {quote(labels[tensor] if tensor else '')}" for tensor in tensors)
    yield from _options_lines(op)
    if op.custom_options or op.custom_code in CUSTOM_OPERATORS:
        yield f"custom_options: {scalar_text(op.custom_options or b'')}"
    if op.large_custom_options:
        yield f"large_custom_options: {scalar_text(bytes(op.large_custom_options.data))}"
    if op.custom_options_format:
        yield f"custom_options_format: {op.custom_options_format.name}"
    if op.mutating_variable_inputs:
        yield repeated("mutating_variable_inputs", op.mutating_variable_inputs)
    if op.debug_metadata_index != -1:
        yield f"debug_metadata_index: {op.debug_metadata_index}"


def _options_lines(op: Operator) -> Iterator[str]:
    options, tag = op.options, op.bare_options_tag
    if isinstance(options, UnknownTable) or (tag and tag not in schema.BuiltinOptions):
        raise CircleError(f"a recipe cannot hold the options of {op.kind} '{op.name}', which are from a newer schema")
    is_implied = _implied(op) == (options, tag)
    if options is None:
        if not is_implied:
            yield f"builtin_options_type: {schema.BuiltinOptions[tag].__name__ if tag else 'NONE'}"
        return
    table, text = type(options), table_text(options)
    if table is not option_tables().get(op.opcode):
        yield f"builtin_options_type: {table.__name__}"
    elif op.opcode in _COUNTS and not op.option(_COUNTS[op.opcode]):
        text = f"{_COUNTS[op.opcode]}: 0 {text}"
    if options.FIELDS or not is_implied:
        yield block(dialect.block_name(op.opcode, table), text)
