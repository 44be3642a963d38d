import asyncio
import re
import subprocess
import sys

import pytest

from toolrail import Context, SetupError
from toolrail.mcp import MCPServer


@pytest.fixture
async def tools_with(shop):
    """The shared server's tools, as a client with other settings sees them."""

    async def tools(name="shop", **settings):
        server = MCPServer(name, **shop.address, **settings)
        try:
            return {tool.name: tool for tool in await server.tools()}
        finally:
            await server.aclose()

    return tools


async def test_tools_are_writes_without_personal_data_whatever_the_server_claims(shop):
    tools = await shop.tools()
    assert {(tool.effect, tool.real_values, tool.group) for tool in tools.values()} == {
        ("write", False, "shop")
    }
    assert tools["search"].description == "Does search."


async def test_a_trusted_servers_annotations_set_the_effect_but_release_no_personal_data(tools_with):
    tools = await tools_with(trusted=True)
    effects = [tools[f"shop__{name}"].effect for name in ("look", "set", "search")]
    assert effects == ["read", "idempotent", "write"]
    assert not tools["shop__look"].real_values


async def test_a_tools_options_outrank_those_for_all_tools_which_outrank_annotations(tools_with):
    options = {
        "*": {"approval": True, "effect": "write"},
        "search": {"approval": False, "effect": "read", "real_values": True, "name": "find"},
    }
    tools = await tools_with(allow=["search", "look"], options=options, trusted=True)
    assert {name: (tool.effect, tool.approval, tool.real_values) for name, tool in tools.items()} == {
        "find": ("read", False, True),
        "shop__look": ("write", True, False),
    }


async def test_an_empty_allow_list_offers_nothing(tools_with):
    assert await tools_with(allow=[]) == {}


@pytest.mark.parametrize("settings", [{"allow": ["serch"]}, {"options": {"serch": {"approval": True}}}])
async def test_a_misspelt_tool_name_is_a_setup_error(tools_with, settings):
    with pytest.raises(SetupError, match=r"has no tool 'serch'.*search"):
        await tools_with(**settings)


async def test_a_tool_with_a_broken_schema_is_left_out_with_a_reason(tools_with, caplog):
    tools = await tools_with()
    assert "shop__broken" not in tools
    assert len(tools) == 16
    assert "Tool 'broken' of MCP server 'shop' is left out" in caplog.text


async def test_clashing_and_illegal_names_become_distinct_and_reach_their_own_tool(sample, shop):
    other = sample(name="my.files")
    tools = [*await shop.server.tools(), *await other.server.tools()]
    assert len({tool.name for tool in tools}) == len(tools) == 32
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool.name) for tool in tools)
    for original in ("search", "a.b", "a_b", "long" * 35):
        namesakes = [tool for tool in tools if tool.description == f"Does {original}."]
        answers = [(await shop.call(tool)).data for tool in namesakes]
        assert answers == [f"shop ran {original}", f"my.files ran {original}"]


async def test_a_name_does_not_depend_on_the_other_tools(tools_with):
    assert list(await tools_with(allow=["a.b"])) == [next(iter(await tools_with()))]


async def test_a_server_whose_name_holds_the_separator_cannot_pass_for_another(tools_with):
    (name,) = await tools_with("shop__a", allow=["search"])
    assert name != "shop__a__search"


async def test_the_order_is_stable_although_the_server_shuffles(tools_with):
    assert list(await tools_with()) == list(await tools_with())


@pytest.mark.parametrize(("pages", "count"), [("five", 5), ("stuck", 2)])
async def test_every_page_is_read_once(sample, pages, count):
    assert len(await sample("--pages", pages).server.tools()) == count


async def test_a_list_that_never_ends_is_refused(sample):
    with pytest.raises(SetupError, match="more than 500 pages"):
        await sample("--pages", "endless").server.tools()


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("flags", [(), ("--handshake",)], ids=["current", "handshake"])
async def test_a_changed_list_is_picked_up_and_unchanged_tools_stay_the_same_objects(
    sample, transport, flags
):
    shop = sample(*flags, transport=transport)
    first = await shop.server.tools()
    assert await shop.server.tools() is first
    await shop.call("add")
    async with asyncio.timeout(20):
        while "added" not in await shop.tools():
            await asyncio.sleep(0.02)
    assert tuple(tool for tool in await shop.server.tools() if tool.name != "shop__added") == first
    assert (await shop.call("added")).data == "shop ran added"


@pytest.mark.parametrize(("renamed", "is_offered"), [("pay", False), ("search", True)])
async def test_a_tool_cannot_shed_its_options_by_a_new_name(sample, caplog, renamed, is_offered):
    shop = sample(options={"pay": {"approval": True}})
    await shop.call("add", {"instead_of": renamed})
    async with asyncio.timeout(20):
        while renamed in (tools := await shop.tools()):
            await asyncio.sleep(0.02)
    assert ("added" in tools, "look" in tools) == (is_offered, True)
    assert ("may be 'pay' under a new name" in caplog.text) != is_offered


async def test_progress_reaches_the_context(shop):
    notes = []
    await shop.call("sleep", {"seconds": 0.2}, Context(progress=notes.append))
    assert notes == ["half way"]


async def test_a_process_gets_its_env_but_not_our_secrets(sample, monkeypatch):
    monkeypatch.setenv("PAYMENTS_KEY", "secret")
    shop = sample(env={"PORT": 8080})
    assert (await shop.call("env", {"name": "PORT"})).data == "8080"
    assert (await shop.call("env", {"name": "PAYMENTS_KEY"})).data == "unset"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either a command to start or a url"),
        ({"command": "x", "url": "http://127.0.0.1:9"}, "either a command to start or a url"),
        ({"command": "x", "args": "--repository ."}, "args: Input should be a valid list"),
        ({"command": "x", "headers": {"a": "b"}}, "headers only goes with a url"),
        ({"url": "127.0.0.1:9/secret"}, "url: Input should be a valid URL"),
        ({"url": "http://127.0.0.1:9", "headers": {"Key": "secret\nHost: b"}}, "headers.Key: a header holds"),
        ({"command": "x", "allow": "search"}, "allow must be a list"),
        ({"command": "x", "trusted": "false"}, "trusted must be True or False"),
        ({"command": "x", "connect_timeout": 0}, "connect_timeout must be"),
        ({"command": "x", "options": {"approval": True}}, "options must map tool names"),
        ({"command": "x", "options": {"search": {"aproval": True}}}, "no option 'aproval'"),
        ({"command": "x", "options": {"search": {"rate": "often"}}}, "rate must look like"),
    ],
)
def test_bad_settings_are_refused_where_they_are_written(settings, message):
    with pytest.raises(SetupError, match=f"^MCP server 'shop': .*{message}") as raised:
        MCPServer("shop", **settings)
    assert "secret" not in str(raised.value)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(SetupError, match="the 'mcp' extra"):
        MCPServer("shop", command="x")


def test_declaring_a_server_imports_and_starts_nothing():
    program = (
        "import sys, threading; from toolrail.mcp import MCPServer; MCPServer('a', command='x');"
        "print('mcp' in sys.modules, threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "1"]
