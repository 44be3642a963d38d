import json
import sys

import pytest

from toolrail import Context, SetupError
from toolrail.mcp import load_servers
from toolrail.mcp.address import Endpoint, Program

URL = "http://127.0.0.1:9/mcp"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "mcp.json"


@pytest.fixture
def load(file):
    def load(entries, settings=None):
        file.write_text(json.dumps({"mcpServers": entries}))
        return load_servers(file, settings)

    return load


def addresses(servers):
    return {server.name: server._connection._address for server in servers}


async def test_a_files_servers_work_over_both_transports_with_settings_from_code(load, sample, shop):
    entries = {
        "near": {"command": sys.executable, "args": sample(name="near").arguments},
        "far": {"type": "http", **shop.address},
    }
    settings = {name: {"allow": ["search"], "options": {"*": {"effect": "read"}}} for name in entries}
    answers = {}
    for server in load(entries, settings):
        (search,) = await server.tools()
        answers[search.name] = (search.effect, await search(Context(), {}))
        await server.aclose()
    assert answers == {
        "near__search": ("read", "near ran search"),
        "far__search": ("read", "shop ran search"),
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_files_from_other_editors_read_the_same(file, encoding, key):
    document = {"theme": "dark", key: {"bücher": {"command": "serve", "args": ["Größe"]}}}
    file.write_text(json.dumps(document, indent=2, ensure_ascii=False), encoding=encoding, newline="\r\n")
    assert addresses(load_servers(file)) == {"bücher": Program(command="serve", args=["Größe"])}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"type": "stdio", "command": "x", "args": None, "env": {}}, Program(command="x")),
        (
            {"command": "x", "autoApprove": ["a"], "disabled": False, "disabledTools": []},
            Program(command="x"),
        ),
        (
            {"command": "x", "args": ["-p", 80], "env": {"DEBUG": True}},
            Program(command="x", args=["-p", "80"], env={"DEBUG": "true"}),
        ),
        ({"transport": "streamable_http", "url": URL}, Endpoint(url=URL)),
        ({"type": "streamableHttp", "url": URL}, Endpoint(url=URL)),
        ({"serverUrl": URL}, Endpoint(url=URL)),
    ],
)
def test_other_clients_spellings_are_understood(load, entry, expected):
    assert addresses(load({"a": entry})) == {"a": expected}


def test_variables_come_from_the_environment_and_are_not_expanded_twice(load, monkeypatch):
    monkeypatch.setenv("TOKEN", "t${HOME}\\1")
    monkeypatch.delenv("SHOP_PORT", raising=False)
    entry = {
        "url": "http://127.0.0.1:${SHOP_PORT:-9}/mcp",
        "headers": {"A": "Bearer ${TOKEN}", "B": "${env:TOKEN}"},
    }
    expected = Endpoint(url=URL, headers={"A": "Bearer t${HOME}\\1", "B": "t${HOME}\\1"})
    assert addresses(load({"a": entry})) == {"a": expected}


def test_disabled_entries_are_not_read_at_all(load):
    entries = {
        "off": {"disabled": True, "type": "sse", "url": "${NEVER_SET}"},
        "not on": {"enabled": False},
        "on": {"command": "x"},
    }
    assert [server.name for server in load(entries, {"off": {"trusted": True}})] == ["on"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("uvx x", "must be an object"),
        ({}, "either a command to start or a url"),
        ({"command": "x", "env": {"KEY": "${NEVER_SET}"}}, r"uses \$\{NEVER_SET\}, which is not set"),
        ({"command": "x", "env": {"KEY": None}}, "env.KEY: Input should be a valid string"),
        ({"command": "x", "args": "-v"}, "args: Input should be a valid list"),
        ({"command": "x", "disabled": "false"}, "disabled must be true or false"),
        ({"command": "x", "disabledTools": ["drop"]}, "'disabledTools' is not supported.*allow"),
        ({"command": "x", "includeTools": []}, "'includeTools' is not supported.*allow"),
        ({"type": "sse", "url": URL}, "transport 'sse' is not supported"),
        ({"type": "http", "command": "x"}, "transport 'http' needs a url"),
    ],
)
def test_a_bad_entry_is_named_with_its_file_and_cause(load, entry, message):
    with pytest.raises(SetupError, match=f"mcp.json: .*server 'shop'.*{message}"):
        load({"shop": entry})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{/* one\ntwo */ "mcpServers": {\n/* never closed\n}}', "line 3 column 1"),
        (b"", "not JSON"),
        (b'{"mcpServers": {"b\xfccher": {}}}', "Save it as UTF-8"),
        (b"[" * 100_000, "not JSON"),
        (b'{"git": {"command": "x"}}', "no servers found"),
        (b'{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' is given twice"),
    ],
    ids=["comment", "empty", "latin-1", "deep", "no wrapper", "repeated name"],
)
def test_a_bad_file_is_named_with_its_cause(file, content, message):
    file.write_bytes(content)
    with pytest.raises(SetupError, match=f"mcp.json: .*{message}"):
        load_servers(file)


def test_a_missing_file_is_named(file):
    with pytest.raises(SetupError, match=r"mcp\.json cannot be read: No such file"):
        load_servers(file)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gti": {"allow": []}}, r"names 'gti', but its servers are \['git'\]"),
        ({"git": {"alow": []}}, "'alow'"),
    ],
)
def test_misspelt_settings_are_refused(load, settings, message):
    with pytest.raises(SetupError, match=message):
        load({"git": {"command": "x"}}, settings)


@pytest.mark.parametrize(
    ("trusted", "in_file", "options", "marked"),
    [
        (False, None, {}, ["look", "search"]),
        (False, False, {}, ["look", "search"]),
        (False, None, {"look": {"untrusted": False}}, ["search"]),
        (True, None, {}, []),
        (True, True, {}, ["look", "search"]),
        (True, ["search"], {"search": {"effect": "read"}}, ["search"]),
        (True, None, {"*": {"untrusted": True}, "look": {"untrusted": False}}, ["search"]),
    ],
)
async def test_tools_are_marked_untrusted_in_the_file_or_in_code(
    load, shop, trusted, in_file, options, marked
):
    settings = {"shop": {"allow": ["look", "search"], "options": options, "trusted": trusted}}
    (server,) = load({"shop": {**shop.address, "untrusted": in_file}}, settings)
    tools = await server.tools()
    await server.aclose()
    assert [tool.name.removeprefix("shop__") for tool in tools if tool.untrusted] == marked


def test_a_mark_or_options_that_make_no_sense_are_refused_before_a_server_starts(load):
    with pytest.raises(SetupError, match="untrusted must be true, false or a list"):
        load({"shop": {"url": URL, "untrusted": "yes"}})
    options = {"*": {"repeatable": True}, "look": {"effect": "read"}}
    with pytest.raises(SetupError, match="options for 'look': repeatable is only for"):
        load({"shop": {"url": URL}}, {"shop": {"options": options}})


async def test_a_tilde_means_the_home_folder_in_the_command_its_arguments_and_its_environment(
    load, sample, tmp_path, monkeypatch
):
    script = sample().arguments[0]
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "server").write_text(f'#!/bin/sh\necho "$2" > option\nexec {sys.executable} {script} "$1"\n')
    (tmp_path / "server").chmod(0o755)
    entry = {"command": "~/server", "args": ["~/calls", "--db=~/db"], "env": {"DATA": "~/data"}, "cwd": "~"}
    (server,) = load({"home": entry}, {"home": {"allow": ["env"]}})
    (env,) = await server.tools()
    assert await env(Context(), {"name": "DATA"}) == f"{tmp_path}/data"
    await server.aclose()
    assert [(tmp_path / name).read_text() for name in ("calls", "option")] == [
        "env\n",
        f"--db={tmp_path}/db\n",
    ]


@pytest.mark.parametrize(
    "text",
    [
        '// "mine"\n{"mcpServers": {"a": {"command": "x", "args": ARGS} // , "b": {"command": "y"}\r\n}}',
        '{"servers": {"a": {"command": "x", /* it\'s "odd\n */ "args": ARGS,},},\n}',
        '\ufeff{"mcp": {"servers": {"a": {"command": "x", "args": ARGS, // last\n}}}}',
    ],
)
def test_comments_and_trailing_commas_are_read_as_editors_write_them(file, text):
    arguments = ["http://h/*a*/", "C:\\", '",]']
    file.write_bytes(text.replace("ARGS", json.dumps(arguments)[:-1] + ", ]").encode())
    [(name, program)] = addresses(load_servers(file)).items()
    assert (name, list(program.args)) == ("a", arguments)
