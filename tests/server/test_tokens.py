import hashlib
import json
import stat
from datetime import UTC, date, datetime, timedelta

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


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"agents": "support"}, "a list of"),
        ({"agents": []}, "a list of"),
        ({"agents": [""]}, "a list of"),
        ({"expires": "6m"}, "is no expiry"),
        ({"expires": "999999999 weeks"}, "is no expiry"),
        ({"expires": "2020-01-01"}, "expired already"),
        ({"expires": 0}, "expired already"),
        ({"sso": True}, "email address"),
    ],
)
def test_a_limit_that_cannot_be_meant_is_refused(tokens, limits, cause):
    with pytest.raises(SetupError, match=cause):
        tokens.add("rita", "reviewer", **limits)


@pytest.mark.parametrize(
    "expires", ["2999-03-01", "2999-03-01T01:00+01:00", date(2999, 3, 1), datetime(2999, 3, 1, tzinfo=UTC)]
)
def test_an_expiry_is_a_time_or_a_length(tokens, expires):
    tokens.add("rita", "auditor", expires=expires)
    tokens.add("omar", "auditor", expires=timedelta(days=2))
    rita, omar = tokens.grants()
    assert rita.expires == datetime(2999, 3, 1, tzinfo=UTC) and (omar.expires - datetime.now(UTC)).days == 1


@pytest.mark.parametrize("limit", [{"agents": "support"}, {"agents": None}, {"expires": "soon"}])
def test_a_limit_that_was_spoilt_in_the_file_does_not_lift_it(tokens, limit):
    token = tokens.add("rita", "reviewer", agents=["support"])
    tokens.path.write_text(json.dumps(json.loads(tokens.path.read_text()) | limit))
    with pytest.raises(SetupError, match="Line 1"):
        tokens.holder(token)


def test_an_earlier_file_opens_whole_and_an_earlier_release_finds_no_limited_token(tokens):
    def digest(token):
        return hashlib.sha256(token.encode()).hexdigest()

    lines = [{"name": it, "role": "reviewer", "sha256": digest(it)} for it in ("rita", "omar")]
    tokens.path.write_text("\n".join(map(json.dumps, [*lines, {"revoked": digest("omar")}])))
    limited = tokens.add("lea", "reviewer", agents=["support"])
    assert [(it.name, it.agents) for it in tokens.grants()] == [("rita", None), ("lea", ("support",))]
    assert tokens.holder("rita") and tokens.holder(limited)
    assert f'"{digest(limited)}"' not in tokens.path.read_text()


def test_one_email_address_is_one_person(tokens):
    assert tokens.add("Kim@example.org", "reviewer", sso=True) == ""
    with pytest.raises(SetupError, match="already a token"):
        tokens.add("kim@Example.org", "reviewer")
    assert tokens.digest_for_email("kim@example.org") and not tokens.digest_for_email("\u212aim@example.org")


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
    limits = ["--agent", "north", "--agent", "south", "--expires", "2999-03-01", "--sso"]
    assert "trl_" not in run("add", "lea@example.org", "--role", "auditor", *limits)
    assert run("list") == (
        "auditor      lea@example.org; single sign-on; only north, south; expires 2999-03-01 00:00:00 UTC\n"
    )
