import pytest

from tests.agents import last_texts


@pytest.mark.parametrize(
    "start", ["返金してください。" * 220, "OK " + "ขอเงินคืน" * 220, "请退款，谢谢。" * 283]
)
async def test_claude_hears_the_beginning_of_a_long_message_in_any_script(scripted, start):
    agent, claude = scripted(["Hello.", "Welcome back."])
    await agent.run("Hi", conversation="c")
    await agent.take_over("c", by="rita")
    await agent.run(f"{start}、、、、、、kim@example.org、{start}", conversation="c")
    await agent.say("c", "We will see.", by="rita")
    await agent.hand_back("c", by="rita")
    await agent.run("Thanks", conversation="c")
    heard = "".join(last_texts(claude.requests[-1]))
    assert f"{start}、、、、、、 (cut)" in heard
