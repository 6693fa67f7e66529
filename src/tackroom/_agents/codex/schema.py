"""OpenAI's strict form of a JSON Schema, which Codex asks of the model whenever it is given one."""

from ..._driver.driver import Json

_KEPT = {"type", "title", "description", "enum", "const", "required", "$ref", "additionalProperties"}
_NESTED = {"properties", "$defs", "items", "anyOf"}


def strict(schema: Json) -> Json | None:
    """`None` where the API might refuse it, or where making it strict would change what it accepts."""
    try:
        return _strict(schema) if schema.get("type") == "object" else None
    except ValueError:
        return None


def _strict(schema: object) -> Json:
    if not isinstance(schema, dict) or schema.keys() - _KEPT - _NESTED or not schema.keys() & {"type", "$ref", "anyOf"}:
        raise ValueError(schema)
    if ("$ref" in schema and len(schema) > 1) or ("array" in schema.get("type", ()) and "items" not in schema):
        raise ValueError(schema)
    made = dict(schema)
    if "object" in schema.get("type", ()):
        fields = schema.get("properties")
        if not fields or schema.get("additionalProperties") or set(fields) != set(schema.get("required", ())):
            raise ValueError(schema)
        made["additionalProperties"] = False
    for key in schema.keys() & {"properties", "$defs"}:
        made[key] = {name: _strict(each) for name, each in schema[key].items()}
    if "items" in schema:
        made["items"] = _strict(schema["items"])
    if "anyOf" in schema:
        made["anyOf"] = [_strict(each) for each in schema["anyOf"]]
    return made
