"""An agent built on ACP's official Python SDK, which validates whatever it is sent."""

import asyncio
import sys

import acp
from acp import schema


def choice(id, category, values, current):
    options = [{"value": value, "name": value} for value in values]
    return {"type": "select", "id": id, "name": id, "category": category, "currentValue": current, "options": options}


def words(text):
    return {"content": [{"type": "content", "content": {"type": "text", "text": text}}]}


class Agent:
    def __init__(self):
        self.chosen = {"brain": "small", "depth": "low"}
        self.cancelled = asyncio.Event()

    def on_connect(self, client):
        self.client = client

    def state(self, **more):
        model = choice("brain", "model", ["small", "large"], self.chosen["brain"])
        effort = choice("depth", "thought_level", ["low", "high"], self.chosen["depth"])
        return {"configOptions": [model, effort], **more}

    async def initialize(self, protocol_version, **_):
        offers = {
            "loadSession": True,
            "promptCapabilities": {"image": True},
            "mcpCapabilities": {"http": "--no-http" not in sys.argv},
            "sessionCapabilities": {"fork": {}},
        }
        return acp.InitializeResponse.model_validate({"protocolVersion": 1, "agentCapabilities": offers})

    async def new_session(self, cwd, mcp_servers=None, **_):
        self.servers = mcp_servers
        return acp.NewSessionResponse.model_validate(self.state(sessionId="first"))

    async def fork_session(self, session_id, cwd, **_):
        return schema.ForkSessionResponse.model_validate(self.state(sessionId=f"{session_id}-fork"))

    async def load_session(self, cwd, session_id, **_):
        if session_id != "first":
            raise acp.RequestError.resource_not_found(session_id)
        await self.say(session_id, "What it said before.")
        return acp.LoadSessionResponse.model_validate(self.state())

    async def set_config_option(self, config_id, session_id, value, **_):
        self.chosen[config_id] = value
        return acp.SetSessionConfigOptionResponse.model_validate(self.state())

    async def cancel(self, session_id, **_):
        self.cancelled.set()

    async def send(self, session_id, **update):
        checked = acp.SessionNotification.model_validate({"sessionId": session_id, "update": update})
        await self.client.session_update(session_id=session_id, update=checked.update)

    async def say(self, session_id, text):
        await self.send(session_id, sessionUpdate="agent_message_chunk", content={"type": "text", "text": text})

    async def ask(self, session_id, **call):
        kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
        answer = await self.client.request_permission(
            session_id=session_id,
            tool_call=schema.ToolCallUpdate.model_validate(call),
            options=[schema.PermissionOption(option_id=kind, name=kind, kind=kind) for kind in kinds],
        )
        return getattr(answer.outcome, "option_id", "cancelled")

    async def use(self, session_id, **call):
        await self.send(session_id, sessionUpdate="tool_call", **call)
        chosen = await self.ask(session_id, toolCallId=call["toolCallId"])
        patch = {"sessionUpdate": "tool_call_update", "toolCallId": call["toolCallId"]}
        for text in ("one\n", "one\ntwo\n") if call["kind"] == "execute" else ():
            await self.send(session_id, **patch, **words(text))
        await self.send(session_id, **patch, status="completed" if chosen == "allow_once" else "failed")
        return chosen

    async def use_tools(self):
        """With the official MCP client, which cancels a call that it stops waiting for."""
        from mcp import ClientSession, StdioServerParameters, stdio_client

        [server], beaten = self.servers, asyncio.Event()

        async def progress(*_):
            beaten.set()

        start = StdioServerParameters(command=server.command, args=server.args)
        async with stdio_client(start) as pipes, ClientSession(*pipes) as client:
            await client.initialize()
            names = [tool.name for tool in (await client.list_tools()).tools]
            held = asyncio.create_task(client.call_tool("hold", {}, progress_callback=progress))
            await beaten.wait()
            echoed = await client.call_tool("echo", {"text": "é\n🐴" * 30_000})
            held.cancel()
            ended = await client.call_tool("wait_for_the_hold", {})
        return f"{names} {echoed.content[0].text.count('é' + chr(10) + '🐴')} {ended.content[0].text}"

    async def prompt(self, session_id, prompt, **_):
        prompt[0].text = prompt[0].text.split("</session-note>\n\n")[-1]
        edit = {"kind": "edit", "content": [{"type": "diff", "path": "a.txt", "oldText": "old\n", "newText": "new\n"}]}
        if prompt[0].text == "work":
            step = {"content": "Edit", "status": "in_progress", "priority": "high"}
            await self.send(session_id, sessionUpdate="plan", entries=[step])
            shell = {"kind": "execute", "rawInput": {"command": ["bash", "-lc", "make test"]}}
            answers = [
                await self.use(session_id, toolCallId="0", title="Edit a.txt", **edit),
                await self.use(session_id, toolCallId="0", title="Run the tests", **shell),
                await self.use(session_id, toolCallId="1", title="mcp__web__get", kind="other"),
            ]
            await self.say(session_id, " ".join(answers))
        elif prompt[0].text == "draft":  # As Kimi Code does while the model writes the arguments.
            await self.send(
                session_id, sessionUpdate="tool_call", toolCallId="3", title="Bash", kind="execute", **words("")
            )
            for text in ('{"command": "echo }', '{"command": "echo } && ls"}'):
                await self.send(session_id, sessionUpdate="tool_call_update", toolCallId="3", **words(text))
            for id in ("3", "never announced"):
                await self.ask(session_id, toolCallId=id, title="Bash", **words("Requesting approval to\nrun it"))
        elif prompt[0].text == "question":
            kinds = {"Bay": "allow_once", "Grey": "allow_once", "Skip": "reject_once"}
            options = [schema.PermissionOption(option_id=id, name=id, kind=kind) for id, kind in kinds.items()]
            call = schema.ToolCallUpdate(tool_call_id="4", title="Which horse?")
            answer = await self.client.request_permission(session_id=session_id, tool_call=call, options=options)
            await self.say(session_id, answer.outcome.option_id)
        elif prompt[0].text == "tools":
            await self.say(session_id, await self.use_tools())
        elif prompt[0].text == "wait":
            await self.use(session_id, toolCallId="2", title="Edit a.txt", **edit)
            await self.cancelled.wait()
            return acp.PromptResponse(stop_reason="cancelled")
        else:
            await self.say(session_id, " ".join([*self.chosen.values(), *(block.type for block in prompt)]))
        return acp.PromptResponse(stop_reason="end_turn")


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent(), use_unstable_protocol=True))
