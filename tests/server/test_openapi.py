import asyncio
import json
import os
import subprocess

import pytest

from tests.server import counter

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


async def test_the_description_names_every_route(site):
    described = (await site.application.get("/v1/openapi.json")).json()
    assert {f"{method.upper()} {path}" for path, item in described["paths"].items() for method in item} == {
        "GET /healthz",
        "POST /v1/messages",
        "GET /v1/conversations/{id}",
        "GET /v1/approvals",
        "GET /v1/approvals/{id}",
        "POST /v1/approvals/{id}/approve",
        "POST /v1/approvals/{id}/deny",
        "POST /v1/approvals/{id}/resolve",
        "POST /v1/confirmations/{id}/confirm",
        "POST /v1/confirmations/{id}/decline",
        "POST /v1/calls/{id}/complete",
        "POST /v1/ledger",
        "GET /v1/pauses",
        "POST /v1/pause",
        "POST /v1/unpause",
        "POST /v1/conversations/{id}/notify",
        "GET /v1/handovers",
        "POST /v1/conversations/{id}/take_over",
        "POST /v1/conversations/{id}/say",
        "POST /v1/conversations/{id}/hand_back",
        "POST /v1/ag-ui/tickets",
        "POST /v1/ag-ui",
    }


@pytest.mark.parametrize(
    "examples", [15, pytest.param(300, marks=[pytest.mark.long, pytest.mark.timeout(900)])]
)
async def test_schemathesis_finds_no_fault(serve, tmp_path, unavailable, examples):
    """Each route gets its role's token and a real id, or it would only ever be seen to refuse."""
    # It needs an older jsonschema-rs than we do. Beside ours, pip picks a release that installs but crashes.
    if not (command := os.environ.get("TOOLRAIL_TEST_SCHEMATHESIS")):
        unavailable("TOOLRAIL_TEST_SCHEMATHESIS does not name a schemathesis command in a venv of its own")
    site = await serve(counter.build(tmp_path))
    ids = [
        (await site.send("refund broken", user=None, conversation=name))["approvals"][0]["id"]
        for name in "ab"
    ]
    review = (await site.send("email hello"))["calls"][0]["id"]
    settings = f"""
        [[operations]]
        include-tag = "reviewer"
        headers = {{ Authorization = "Bearer {site.tokens["reviewer"]}" }}
    """
    ticket = (await site.application.post("/v1/ag-ui/tickets", json={"conversation": "chat-1"})).json()[
        "ticket"
    ]
    settings += f"""
        [[operations]]
        include-tag = "browser"
        headers = {{ Authorization = "Bearer {ticket}" }}
    """
    real = {
        "approve": ids[0],
        "deny": ids[1],
        "resolve": review,
        "read_approval": ids[0],
        "read_conversation": "a",
        "complete": (await site.send("export"))["calls"][0]["id"],
    }
    for operation in ("confirm", "decline"):
        real[operation] = (await site.send("redirect home", user=None))["confirmations"][0]["id"]
    for operation in ("notify", "take_over", "say", "hand_back"):
        real[operation] = (await site.send("hello" if operation == "notify" else "human"))["conversation"]
    for operation, id in real.items():
        settings += f"""
            [[operations]]
            include-operation-id = "{operation}"
            parameters = {{ id = "{id}" }}
        """
    settings = f'headers = {{ Authorization = "Bearer {site.tokens["application"]}" }}\n{settings}'
    (tmp_path / "schemathesis.toml").write_text(settings)

    process = await asyncio.create_subprocess_exec(
        *(command, "run", f"{site.url}/v1/openapi.json", "--checks", CHECKS),
        *("--phases", "examples,coverage,fuzzing", "--max-examples", str(examples), "--seed", "1"),
        *("--request-timeout", "60", "--suppress-health-check", "all", "--report-har-path", "requests.har"),
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    report, _ = await process.communicate()
    assert process.returncode == 0, report.decode()
    made = json.loads((tmp_path / "requests.har").read_text())["log"]["entries"]
    answered = {entry["request"]["url"].split("?")[0] for entry in made if entry["response"]["status"] == 200}
    assert len(answered) == 21, answered
