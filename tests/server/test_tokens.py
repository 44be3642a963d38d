import stat

import pytest
from typer.testing import CliRunner

from toolrail import NotFoundError, SetupError
from toolrail.cli import app


def test_the_file_holds_no_token_and_is_its_owners_alone(tokens):
    token = tokens.add("Zoë", "reviewer")
    assert tokens.holder(token) == ("Zoë", "reviewer")
    assert token.removeprefix("trl_") not in tokens.path.read_text()
    assert stat.S_IMODE(tokens.path.stat().st_mode) == 0o600


def test_a_name_can_be_used_again_once_it_is_revoked(tokens):
    old = tokens.add("rita", "reviewer")
    with pytest.raises(SetupError, match="already a token"):
        tokens.add("rita ", "application")
    tokens.revoke("rita")
    new = tokens.add("rita", "reviewer")
    assert (tokens.holder(old), tokens.holder(new)) == (None, ("rita", "reviewer"))
    with pytest.raises(NotFoundError, match="no token named 'max'"):
        tokens.revoke("max")


@pytest.mark.parametrize(("name", "role"), [("", "reviewer"), ("a\x1b[2J", "reviewer"), ("rita", "admin")])
def test_a_bad_name_or_role_is_refused(tokens, name, role):
    with pytest.raises(SetupError):
        tokens.add(name, role)
    assert not tokens.path.exists()


def test_a_file_saved_by_an_editor_still_works(tokens):
    token = tokens.add("rita", "reviewer")
    tokens.path.write_bytes(b"\xef\xbb\xbf\r\n" + tokens.path.read_bytes().strip())
    tokens.add("shop", "application")
    assert tokens.holders() == [tokens.holder(token), ("shop", "application")]


def test_the_commands_add_list_and_revoke(tokens):
    def run(*words):
        return CliRunner().invoke(app, ["tokens", *words], env={"TOOLRAIL_TOKENS": str(tokens.path)}).stdout

    token = run("add", "rita", "--role", "reviewer").strip()
    assert (tokens.holder(token), run("list").split()) == (("rita", "reviewer"), ["reviewer", "rita"])
    run("revoke", "rita")
    assert (tokens.holder(token), run("list")) == (None, "")
