"""An agent's question, put to the editor: as a form, or as a permission request where the editor has no forms."""

from typing import Any

from acp import Client, schema

from .._events import Question
from . import acp_wire as wire


async def in_a_form(editor: Client, session_id: str, question: Question) -> list[str] | None:
    fields: dict[str, Any] = {}
    choices = [
        schema.EnumOption(const=each, title=each, description=question.descriptions.get(each))
        for each in question.options
    ]
    if choices and question.multiple:
        items = schema.TitledMultiSelectItems(any_of=choices)
        fields["choice"] = schema.ElicitationMultiSelectPropertySchema(type="array", title="Choose any", items=items)
    elif choices:
        fields["choice"] = schema.ElicitationStringPropertySchema(type="string", title="Choose one", one_of=choices)
    title = "Or your own answer" if choices else "Your answer"
    fields["words"] = schema.ElicitationStringPropertySchema(type="string", title=title)
    form = schema.ElicitationSchema(type="object", properties=fields)
    reply = await editor.create_elicitation(
        message=question.text, mode=schema.ElicitationFormSessionMode(session_id=session_id, requested_schema=form)
    )
    if not isinstance(reply, schema.AcceptElicitationResponse):
        return None
    content = reply.model_dump(mode="json")["content"] or {}
    chosen = content.get("choice")
    given = [*(chosen if isinstance(chosen, list) else [chosen]), content.get("words")]
    return [each for each in given if isinstance(each, str) and each.strip()] or None


async def as_a_request(editor: Client, session_id: str, question: Question) -> list[str] | None:
    """This has room for one choice, and none for the user's own words."""
    numbered = {str(number): each for number, each in enumerate(question.options)}
    options = [schema.PermissionOption(option_id=id, name=each, kind="allow_once") for id, each in numbered.items()]
    options.append(schema.PermissionOption(option_id="skip", name="Skip", kind="reject_once"))
    about = "\n".join(f"{option}: {description}" for option, description in question.descriptions.items())
    id = f"question:{question.id}"
    subject = schema.ToolCallUpdate(
        tool_call_id=id, title=question.text, kind="other", status="pending", content=wire.fenced(about) or None
    )
    start = schema.ToolCallStart(session_update="tool_call", tool_call_id=id, title=question.text, status="pending")
    await editor.session_update(session_id=session_id, update=start)
    chosen = None
    try:
        reply = await editor.request_permission(session_id=session_id, tool_call=subject, options=options)
        chosen = numbered.get(reply.outcome.option_id) if isinstance(reply.outcome, schema.AllowedOutcome) else None
    finally:
        ended = wire.progress(id, "completed" if chosen else "failed", wire.fenced(chosen or ""))
        await editor.session_update(session_id=session_id, update=ended)
    return [chosen] if chosen else None
