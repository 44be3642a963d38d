import asyncio


def test_a_key_is_made_used_and_rotated(toolrail, support, monkeypatch):
    agent, _ = support(["Noted."])
    agent.run_sync("I am kim@example.org")
    asyncio.run(agent.aclose())
    unset = toolrail("keys", "encrypt")
    assert unset.code == 2 and "toolrail keys new" in unset.err

    old, new = (toolrail("keys", "new").out.strip() for _ in range(2))
    monkeypatch.setenv("TOOLRAIL_KEY", old)
    assert "is encrypted; 2 values" in toolrail("keys", "encrypt").out
    monkeypatch.setenv("TOOLRAIL_KEY", new)
    wrong = toolrail("keys", "rotate")
    assert wrong.code == 2 and "the new and the old one" in wrong.err
    monkeypatch.setenv("TOOLRAIL_KEY", f"{new},{old}")
    assert "only the first key" in toolrail("keys", "rotate").out

    for key, code in [(new, 0), (old, 2), ("", 2)]:
        monkeypatch.setenv("TOOLRAIL_KEY", key)
        assert toolrail("log").code == code


def test_no_journal_is_made_where_there_is_none(toolrail, tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLRAIL_KEY", toolrail("keys", "new").out)
    ran = toolrail("keys", "encrypt")
    assert ran.code == 2 and "no journal" in ran.err and not list(tmp_path.iterdir())
