"""An adapter's tools over stdio MCP: python -m workers.pipelines.adapters.serve ADAPTER [AUDIT_LOG]"""

import asyncio
import io
import json
import os
import sys
from typing import Any

import anyio
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.types import CallToolRequestParams, CallToolResult, ListToolsResult, TextContent, Tool

from workers.pipelines.adapters.session import Session


async def serve(adapter: str, audit_log: str | None = None) -> None:
    # The protocol keeps the real stdout. What the tools, or programs that they start, print goes to stderr.
    replies = io.TextIOWrapper(os.fdopen(os.dup(1), "wb"), encoding="utf-8")
    os.dup2(2, 1)
    # The adapter is read-only input.
    sys.dont_write_bytecode = True
    with Session(adapter, audit_log=audit_log) as session:
        server = _server_for(session)
        async with stdio_server(stdout=anyio.wrap_file(replies)) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())


def _server_for(session: Session) -> Server[Any]:
    # Tools are written for a loop that calls them in order.
    one_at_a_time = asyncio.Lock()

    async def list_tools(*_: Any) -> ListToolsResult:
        fields = ("name", "description", "input_schema", "output_schema", "annotations")
        return ListToolsResult(
            tools=[Tool(**{key: tool[key] for key in fields if key in tool}) for tool in session.tools]
        )

    async def call_tool(_: Any, request: CallToolRequestParams) -> CallToolResult:
        try:
            async with one_at_a_time:
                result = await session.acall(request.name, request.arguments)
        except Exception as error:
            message = _encodable(f"{type(error).__name__}: {error}")
            return CallToolResult(content=[TextContent(text=message)], is_error=True)
        text = _encodable(json.dumps(result, ensure_ascii=False))
        return CallToolResult(content=[TextContent(text=text)], structured_content=json.loads(text))

    return Server(session.id, version=session.version, on_list_tools=list_tools, on_call_tool=call_tool)


def _encodable(text: str) -> str:
    """Half an emoji has no UTF-8 form, and the SDK would end the server over it."""
    return text.encode(errors="replace").decode()


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
