"""The one validator, for settings, profiles, protocols, recipes and the arguments of the Python API.

pydantic does the checking. Its lax mode would take "4" and True for numbers, and its strict mode would refuse a list
for a tuple and numpy's numbers. So this module makes the single values of its schema strict, converts them first,
and words the errors.
"""

import difflib
import functools
import os
import reprlib
from collections.abc import Collection, Mapping
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter
from pydantic_core import ErrorDetails, PydanticCustomError, SchemaValidator, ValidationError, core_schema

from stratype.errors import StratypeError

_NOT_BLANK = r"\S"
NotBlank = Annotated[str, Field(pattern=_NOT_BLANK)]

_Schema = Any
"""A node of a pydantic core schema, which is a dictionary whose keys depend on its `type`."""

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

_SCALARS = {"int": "a whole number", "float": "a number", "str": "a text", "bool": "true or false"}
_CONTAINERS = {
    "list": "a list",
    "tuple": "a list",
    "dict": "an object",
    "typed-dict": "an object",
    "dataclass": "an object",
}
_WANTED_BY_ERROR = {
    "list_type": "a list",
    "tuple_type": "a list",
    "sequence_str": "a list",
    "dict_type": "an object",
    "dataclass_type": "an object",
    "callable_type": "a function",
    "none_required": "None",
}

_short = reprlib.Repr()
_short.maxstring = 80
_short.maxother = 80


def validated(kind: Any, value: object, what: str) -> Any:
    """`value` as the annotation `kind`, or a `StratypeError` that names the key, what it must be and what it is.

    `what` names the value in the middle of a sentence, such as "the recipe" or `option("steps")`. Ranges are written
    as `Annotated[int, pydantic.Field(ge=1, le=9)]`. A `TypedDict` must be the one from `typing_extensions`. Unknown
    keys are refused, except within a class that is decorated with `pydantic.with_config(extra="ignore")`.
    """
    try:
        return _validator(kind).validate_python([value])[0]
    except ValidationError as error:
        raise StratypeError(_explain(error.errors()[0], what)) from None


def suggestion(name: object, known: Collection[str]) -> str:
    """The sentence that follows the refusal of an unknown name."""
    nearest = difflib.get_close_matches(str(name), known, n=1)
    listing = f"Choose from {', '.join(known)}."
    return f"Did you mean {nearest[0]}? {listing}" if nearest else listing


@functools.lru_cache(maxsize=512)
def _validator(kind: Any) -> SchemaValidator:
    # pydantic takes no config for a dataclass or a TypedDict itself, but passes a list's config on to its items.
    schema = TypeAdapter(list[kind], config=_CONFIG).core_schema
    return SchemaValidator(_adapted(schema))


def _adapted(schema: _Schema) -> _Schema:
    """A copy of the schema, with our conversions and our errors."""
    if isinstance(schema, list):
        return [_adapted(node) for node in schema]
    if not isinstance(schema, dict):
        return schema
    if _is_path(schema):
        return _described(schema, "a path")

    node = {key: child if key == "default" else _adapted(child) for key, child in schema.items()}
    kind = str(schema.get("type"))
    if kind == "float":
        node["allow_inf_nan"] = False
    if kind in _SCALARS:
        return _described(node | {"strict": True}, _wanted(schema))
    if kind in ("literal", "union"):
        return _described(node, _wanted(schema))
    if kind == "typed-dict" and schema.get("extra_behavior") == "forbid":
        return _with_known_keys(node, list(schema["fields"]))
    if kind == "dataclass-args":
        return _with_known_keys(node, [field["name"] for field in schema["fields"]])
    return node


def _described(schema: _Schema, wanted: str) -> _Schema:
    """A schema that makes its value plain first, and has one error, which says what is wanted."""

    def check(value: object, validate: core_schema.ValidatorFunctionWrapHandler) -> object:
        try:
            return validate(_plain(value, schema["type"]))
        except ValidationError:
            raise PydanticCustomError("wanted", "{wanted}", {"wanted": wanted}) from None

    schema = dict(schema)
    return core_schema.no_info_wrap_validator_function(check, schema, ref=schema.pop("ref", None))


def _with_known_keys(schema: _Schema, keys: list[str]) -> _Schema:
    def check(value: object) -> object:
        for key in value if isinstance(value, Mapping) else ():
            if key not in keys:
                context = {"key": _short.repr(key), "advice": suggestion(key, keys)}
                raise PydanticCustomError("unknown_key", "{key}", context)
        return value

    return core_schema.no_info_before_validator_function(check, schema, ref=schema.pop("ref", None))


def _plain(value: Any, kind: str) -> object:
    """The built-in value that one of numpy's, torch's or pathlib's stands for. Neither library is imported for it."""
    if kind == "union":
        return value  # Each member converts for itself.
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if kind == "int" and isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
        return str(value).removeprefix("torch.")
    return value


def _is_path(schema: _Schema) -> bool:
    return bool(schema.get("lax_schema", {}).get("custom_error_type") == "path_type")


def _wanted(schema: _Schema) -> str:
    """What a schema accepts, in words."""
    kind = schema["type"]
    if kind in _SCALARS:
        return _SCALARS[kind] + _limits(schema)
    if kind in _CONTAINERS:
        return _CONTAINERS[kind]
    if kind == "literal":
        *others, last = map(str, schema["expected"])
        return f"{', '.join(others)} or {last}" if others else last
    if kind == "union":
        return " or ".join(dict.fromkeys(map(_wanted, schema["choices"])))
    if kind == "is-instance":
        return f"of type {schema['cls'].__name__}"
    if kind == "json-or-python":
        return _wanted(schema["json_schema"])
    if _is_path(schema):
        return "a path"
    return _wanted(schema["schema"]) if "schema" in schema else f"a {kind}"


def _limits(schema: _Schema) -> str:
    if "ge" in schema and "le" in schema:
        return f" from {schema['ge']} to {schema['le']}"
    if schema.get("pattern") == _NOT_BLANK:
        return " that is not blank"
    if schema.get("min_length") == 1:
        return " that is not empty"
    phrases = {"ge": "of at least", "gt": "above", "le": "of at most", "lt": "below", "pattern": "that matches"}
    return " and".join(f" {phrase} {schema[key]}" for key, phrase in phrases.items() if key in schema)


def _explain(error: ErrorDetails, what: str) -> str:
    kind = error["type"]
    context = error.get("ctx", {})
    key = _key_path(error["loc"][1:])
    if isinstance(context.get("error"), StratypeError):  # The class's `__post_init__` or a validator has said it.
        return str(context["error"])
    if kind == "unknown_key":
        place = f"{key} of {what}" if key else what
        return f"There is no key {context['key']} in {place}. {context['advice']}"

    subject = f"In {what}, {key}" if key else what
    if subject.startswith("the "):
        subject = "T" + subject[1:]
    if kind == "missing":
        return f"{subject} is missing."

    if kind == "wanted":
        wanted = context["wanted"]
    elif kind == "is_instance_of":
        wanted = "a list" if context["class"] == "Sequence" else f"of type {context['class']}"
    elif kind == "too_short":
        wanted = f"a list of {context['min_length']} or more"
    elif kind == "too_long":
        wanted = f"a list of at most {context['max_length']}"
    elif kind in _WANTED_BY_ERROR:
        wanted = _WANTED_BY_ERROR[kind]
    else:
        return f"{subject} cannot be {_short.repr(error['input'])}. {error['msg'].rstrip('.')}."
    return f"{subject} must be {wanted}, not {_short.repr(error['input'])}."


def _key_path(location: tuple[int | str, ...]) -> str:
    """Such as `captions.subject[0]`, or `item 1` of a list that has no key."""
    if len(location) == 1 and isinstance(location[0], int):
        return f"item {location[0] + 1}"
    parts = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in location]
    return "".join(parts).removeprefix(".")
