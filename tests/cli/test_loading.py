import sys

import pytest

from toolrail import SetupError
from toolrail.loading import load_agent

AGENT = "from toolrail import Agent\nagent = Agent('mine')\n"

pytestmark = pytest.mark.usefixtures("toolrail")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


@pytest.mark.parametrize("app", ["shop/bot.py:agent", "./shop/bot.py", "shop.bot:agent", "shop.bot"])
def test_an_agent_is_found_by_file_or_by_module(tmp_path, app):
    write(tmp_path / "shop/bot.py", AGENT)
    assert load_agent(app).name == "mine"


@pytest.mark.parametrize("stem", ["email", "json", "toolrail", "this", "my-app", "v1.2", "__main__"])
def test_a_file_never_takes_the_place_of_a_module(tmp_path, stem):
    write(tmp_path / "beside.py", "NAME = 'sibling'")
    write(tmp_path / f"{stem}.py", "import beside\nfrom toolrail import Agent\nagent = Agent(beside.NAME)")
    before = sys.modules.get(stem)
    assert load_agent(f"{stem}.py").name == "sibling"
    assert sys.modules.get(stem) is before
    assert sys.path[0] != str(tmp_path)


def test_two_files_of_one_name_are_two_agents(tmp_path):
    write(tmp_path / "a/bot.py", AGENT)
    write(tmp_path / "b/bot.py", AGENT.replace("mine", "yours"))
    assert [load_agent(app).name for app in ("a/bot.py", "b/bot.py", "a/bot.py")] == ["mine", "yours", "mine"]


def test_a_file_saved_on_windows_loads_and_its_prints_stay_off_stdout(tmp_path, capsys):
    (tmp_path / "bot.py").write_text("print('hello')\n" + AGENT, encoding="utf-8-sig", newline="\r\n")
    assert load_agent("bot.py").name == "mine"
    assert tuple(capsys.readouterr()) == ("", "hello\n")


@pytest.mark.parametrize(
    ("code", "app", "message"),
    [
        (AGENT, "other.py", "There is no Python file at .*other.py"),
        (AGENT, "other.bot:agent", "There is no module other.bot in "),
        (AGENT, "Where is my order?", "names no file or module"),
        (AGENT, "", "names no file or module"),
        (AGENT, "bot.py:agnet", "nothing named 'agnet'. Try bot.py:agent."),
        ("agent = 5", "bot.py", "bot.py:agent is of type int, not an Agent"),
        ("x = 1\ndef (", "bot.py", r"bot.py, line 2: SyntaxError: invalid syntax$"),
        ("import json\n\njson.loads('')", "bot.py", "bot.py, line 3: JSONDecodeError: Expecting value"),
        ("import nowhere", "bot", "bot.py, line 1: ModuleNotFoundError: No module named 'nowhere'"),
        ("import sys\nsys.exit(0)", "bot.py", "bot.py, line 2: SystemExit: 0"),
        ("from . import x", "bot.py", "Name it as package.module:agent"),
        (AGENT.replace("'mine'", "''"), "bot.py", "bot.py, line 2: `name` must be"),
    ],
)
def test_what_cannot_be_loaded_is_one_line_with_its_place(tmp_path, code, app, message):
    write(tmp_path / "bot.py", code)
    with pytest.raises(SetupError, match=message) as error:
        load_agent(app)
    assert "\n" not in str(error.value)
