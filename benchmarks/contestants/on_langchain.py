"""LangChain's agent, with its state in SQLite."""

from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessageChunk
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks import shop


def model(url):
    return ChatAnthropic(model=shop.MODEL, base_url=url, max_tokens=shop.MAX_TOKENS, streaming=True)


def checkpointer(folder):
    return AsyncSqliteSaver.from_conn_string(str(folder / "checkpoints.db"))


@asynccontextmanager
async def durable(url, folder, longest):
    async def talk(id, questions, show):
        config = {"configurable": {"thread_id": id}, "recursion_limit": 2 * longest + 1}
        for question in questions:
            async for chunk, _ in agent.astream({"messages": [question]}, config, stream_mode="messages"):
                if isinstance(chunk, AIMessageChunk):
                    show(chunk.text)

    async with checkpointer(folder) as saver:
        agent = create_agent(model(url), shop.TOOLS, system_prompt=shop.SYSTEM, checkpointer=saver)
        yield talk
