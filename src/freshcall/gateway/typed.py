"""A Python tool for callers who speak JSON: its schema, and their arguments turned into its own types."""

import inspect
from functools import partial
from typing import Annotated, Any, get_type_hints
from weakref import WeakKeyDictionary

import msgspec
import pydantic

from freshcall.core.errors import BadArguments, ConfigError
from freshcall.core.parameters import Arguments, Signature
from freshcall.engine.tool import Tool

_models: WeakKeyDictionary[Tool[Any], type[pydantic.BaseModel]] = WeakKeyDictionary()


def schema_of(tool: Tool[Any]) -> dict[str, Any]:
    if not isinstance(tool.parameters, Signature):
        return {"type": "object"}
    schema = _model(tool).model_json_schema()
    for described in (schema, *schema["properties"].values()):
        described.pop("title", None)
    return schema


def typed_arguments(tool: Tool[Any], arguments: Arguments) -> Arguments:
    """Raises `BadArguments`. A tool that is not a Python function checks its own."""
    if not isinstance(tool.parameters, Signature):
        return arguments
    try:
        checked = _model(tool).model_validate(arguments)
    except pydantic.ValidationError as error:
        problems = "; ".join(
            f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5]
        )
        raise BadArguments(
            f"{tool.name} got bad arguments ({problems}). Fix them and call it again."
        ) from None
    fields = type(checked).__pydantic_fields__
    given = {
        str(field.alias): getattr(checked, name) for name, field in fields.items() if field.alias in arguments
    }
    return given | (checked.model_extra or {})


def _model(tool: Tool[Any]) -> type[pydantic.BaseModel]:
    if (model := _models.get(tool)) is None:
        assert isinstance(tool.parameters, Signature)
        listed = [
            p for p in tool.parameters.listed if p.name in tool.parameters.names and p.name not in tool.hidden
        ]
        settings = pydantic.ConfigDict(extra="allow" if tool.parameters.open else "forbid")
        try:
            # Numbered fields with aliases, because a parameter may be named like one of Pydantic's methods.
            fields: Any = {
                f"field_{index}": _field(tool, parameter) for index, parameter in enumerate(listed)
            }
            model = _models[tool] = pydantic.create_model(tool.name, __config__=settings, **fields)
        except (pydantic.PydanticUserError, NameError) as error:
            raise ConfigError(
                f"{tool.name}: an argument's type cannot come from JSON ({str(error).splitlines()[0]}); "
                "list handles in inject=[...]"
            ) from None
    return model


def _field(tool: Tool[Any], parameter: inspect.Parameter) -> tuple[Any, Any]:
    annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    namespace = getattr(inspect.unwrap(tool.function), "__globals__", {})
    annotation = get_type_hints(holder, namespace, {}, include_extras=True)["value"]
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        schema = msgspec.json.schema(annotation)["$defs"][annotation.__name__]
        convert = pydantic.BeforeValidator(partial(_as_struct, annotation))
        annotation = Annotated[Any, convert, pydantic.WithJsonSchema(schema)]
    if parameter.kind is parameter.VAR_POSITIONAL:
        return list[annotation], pydantic.Field([], alias=parameter.name)  # type: ignore[valid-type]
    if parameter.name in tool.parameters.constant:
        return annotation, pydantic.Field(None, alias=parameter.name)
    default = ... if parameter.default is parameter.empty else parameter.default
    return annotation, pydantic.Field(default, alias=parameter.name)


def _as_struct(kind: type, value: Any) -> Any:
    return msgspec.convert(value, kind)
