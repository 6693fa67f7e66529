"""Each contender as a client of the fault tests' puppet, which runs its prompt as Python.

A client is an async context manager. It gives a function that takes a turn and counts the characters of its text,
after waiting for `gate` before it reads any.
"""

import asyncio
import contextlib
import os
from functools import partial
from subprocess import PIPE

import msgspec
from msgspec import Struct, defstruct


@contextlib.asynccontextmanager
async def tackroom(dialect, program):
    from tackroom import AcpAgent, AgentConfig, TextDelta, session

    async def turn(prompt, gate):
        count = 0
        async with opened.stream(prompt) as events:
            await gate.wait()
            async for event in events:
                if type(event) is TextDelta:
                    count += len(event.text)
        return count

    async with session(AcpAgent([program]) if dialect == "acp" else AgentConfig(dialect, binary=program)) as opened:
        yield turn


class Text(Struct, gc=False):
    text: str


def nested(name, inner):
    return defstruct(name, [(name, inner)], gc=False)


async def read_acp(stdout):
    decode, count = msgspec.json.Decoder(nested("params", nested("update", nested("content", Text)))).decode, 0
    while line := await stdout.readline():
        try:
            count += len(decode(line).params.update.content.text)
        except msgspec.ValidationError:
            break
    return count


async def read_claude(stdout):
    decode, count = msgspec.json.Decoder(nested("event", nested("delta", Text))).decode, 0
    while line := await stdout.readline():
        try:
            count += len(decode(line).event.delta.text)
        except msgspec.ValidationError:
            if b'"result"' in line:
                break
    return count


async def read_in_batches(stdout, dialect):
    """The least that Python can do: no event objects, and no `await` for each line."""
    acp, count, rest = dialect == "acp", 0, b""
    shape = (
        nested("params", nested("update", nested("content", Text))) if acp else nested("event", nested("delta", Text))
    )
    decode = msgspec.json.Decoder(shape).decode
    while data := await stdout.read(2**18):
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            try:
                count += len(decode(line).params.update.content.text if acp else decode(line).event.delta.text)
            except msgspec.ValidationError:
                if b'"result"' in line:
                    return count
    return count


@contextlib.asynccontextmanager
async def bare(dialect, program, batched=False):
    process = await asyncio.create_subprocess_exec(program, stdin=PIPE, stdout=PIPE, limit=2**18)

    async def turn(prompt, gate):
        if dialect == "acp":
            message = {"id": 1, "method": "session/prompt", "params": {"prompt": [{"text": prompt}]}}
        else:
            message = {"type": "user", "message": {"content": prompt}}
        process.stdin.write(msgspec.json.encode(message) + b"\n")
        await gate.wait()
        if batched:
            return await read_in_batches(process.stdout, dialect)
        return await (read_acp if dialect == "acp" else read_claude)(process.stdout)

    try:
        yield turn
    finally:
        process.kill()
        await process.communicate()


@contextlib.asynccontextmanager
async def acp_sdk(dialect, program):
    import acp
    from acp.schema import TextContentBlock

    class Client:
        count = 0

        async def session_update(self, session_id, update, **_):
            if not self.gate.is_set():
                await self.gate.wait()
            self.count += len(update.content.text)

    async def turn(prompt, gate):
        client.count, client.gate = 0, gate
        await connection.prompt(session_id=session.session_id, prompt=[TextContentBlock(type="text", text=prompt)])
        return client.count

    async with acp.spawn_agent_process(client := Client(), program) as (connection, _):
        await connection.initialize(protocol_version=1)
        session = await connection.new_session(cwd=os.getcwd(), mcp_servers=[])
        yield turn


@contextlib.asynccontextmanager
async def claude_sdk(dialect, program):
    from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, StreamEvent

    async def turn(prompt, gate):
        count = 0
        await client.query(prompt)
        await gate.wait()
        async for message in client.receive_response():
            if type(message) is StreamEvent:
                count += len(message.event["delta"]["text"])
        return count

    # With `cli_path`, the SDK looks for no other program, not even its own copy.
    async with ClaudeSDKClient(ClaudeAgentOptions(cli_path=program, include_partial_messages=True)) as client:
        yield turn


CLIENTS = {
    "tackroom": tackroom,
    "floor": partial(bare, batched=True),
    "line by line": bare,
    "ACP SDK": acp_sdk,
    "Claude SDK": claude_sdk,
}
