"""The package works outside the checkout, in fresh environments that pip fills."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.agents import last_texts
from toolrail.testing import Call, FakeClaude

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

ROOT = Path(__file__).parent.parent
POSTGRES = "postgresql://nobody@127.0.0.1:9/none"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("PYTHONPATH", "TOOLRAIL_DEMO_SMTP"):
        monkeypatch.delenv(name, raising=False)


def run(*command, code=0):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def install(folder, *requirements):
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", *requirements)
    return folder / "bin"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(install(folder / "builder", "pip") / "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def bare(tmp_path_factory, wheel):
    return install(tmp_path_factory.mktemp("bare"), wheel, "pytest")


@pytest.fixture(scope="module", params=["wheel", "git"])
def toolrail(request, tmp_path_factory, wheel):
    """With the server and delivery extras. The git URL gives what is committed."""
    git = f"git+file://localhost{ROOT}"  # the pip that comes with Python 3.11 insists on a host
    url = wheel.as_uri() if request.param == "wheel" else git
    return (
        install(tmp_path_factory.mktemp(request.param), f"toolrail[server,notify,telegram,webhooks] @ {url}")
        / "toolrail"
    )


def test_the_demo_runs(toolrail):
    assert "create_refund has run once" in run(toolrail, "demo").stdout


def test_the_demo_needs_no_extra(bare):
    assert "create_refund has run once" in run(bare / "toolrail", "demo").stdout


def test_what_init_says_to_try_works(toolrail, monkeypatch):
    def script(request):
        said = " ".join(last_texts(request))
        if order := re.search(r"(Where is order|Please cancel) (ORD-[0-9]+)", said):
            return Call("order_status" if "Where" in said else "cancel_order", {"order_id": order[2]})
        return "Noted."

    advice = run(toolrail, "init").stdout
    ask, cancel, waiting = (shlex.split(line) for line in re.findall(r"^  toolrail (.*)", advice, re.M))
    with FakeClaude(script).serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
        assert run(toolrail, *ask).stdout == "Noted.\n"
        run(toolrail, *cancel, code=3)
        run(toolrail, "approvals", "approve", run(toolrail, *waiting).stdout.split()[0], "--app", "app.py")
    outputs = [json.loads(row)["output"] for row in run(toolrail, "log", "--json").stdout.splitlines()]
    assert outputs == ["shipped", "ORD-000002 is cancelled, and 42.50 EUR refunded."]


def test_the_console_opens_on_the_samples(toolrail):
    with subprocess.Popen(
        [toolrail, "demo", "--serve", "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            told = next(line for line in demo.stdout if line.startswith("The first tokens"))
            saved = Path(re.search(r"are in (.+)\. Delete", told)[1]).read_text()
            address, token = re.search(r"(http\S+)/sign-in#(\S+)", saved).groups()
            with httpx2.Client(
                base_url=address, follow_redirects=True, trust_env=False, timeout=60
            ) as browser:
                assert "349.00 EUR" in browser.post("/sign-in", data={"token": token}).text
                assert [browser.get(page).status_code for page in ("/conversations", "/overview")] == [
                    200,
                    200,
                ]
        finally:
            demo.terminate()


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("mcp toolrail.demo", "mcp"),
        ("serve toolrail.demo", "server"),
        ("demo --serve", "server"),
        ("worker toolrail.demo --temporal 127.0.0.1:9", "temporal"),
        ("fuzz toolrail.demo", "fuzz"),
        ("telegram toolrail.demo --public", "telegram"),
        (f"log --db {POSTGRES}", "postgres"),
        (f"run toolrail.demo Hello --db {POSTGRES}", "postgres"),
        ("run routed.py Hello", "routing"),
    ],
)
def test_a_command_names_the_extra_that_it_lacks(bare, command, extra):
    Path("routed.py").write_text(
        "from toolrail import Agent\n"
        "from toolrail.demo.tools import TOOLS\n"
        "from toolrail.routing import LocalRouter\n"
        "agent = Agent('routed', tools=TOOLS, router=LocalRouter(embeddings=True))"
    )
    done = run(bare / "toolrail", *command.split(), code=2)
    assert done.stdout == "" and "Traceback" not in done.stderr
    assert re.match(f"Error: .* needs the '{extra}' extra", done.stderr)


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        ("from toolrail.mcp import MCPServer; MCPServer('idle', command='true')", "mcp"),
        ("from toolrail.server import create_app", "server"),
        ("import toolrail.temporal", "temporal"),
        ("from toolrail.channels import Notify; Notify('json://127.0.0.1:9')", "notify"),
        (
            "from toolrail.channels import Webhook; Webhook('http://127.0.0.1:9', 'whsec_' + 'A' * 32)",
            "webhooks",
        ),
        (
            "import toolrail.routing as r, toolrail.demo.tools as t; r.ToolIndex(t.TOOLS, embeddings=True)",
            "routing",
        ),
    ],
)
def test_python_code_is_told_the_extra_that_it_lacks(bare, code, extra):
    last = run(bare / "python", "-c", code, code=1).stderr.splitlines()[-1]
    assert re.match(f"toolrail.errors.SetupError: .* needs the '{extra}' extra", last)


def test_another_projects_tests_load_only_the_plugin(bare):
    Path("cases.yaml").write_text("not: ours")
    Path("test_theirs.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    ours = {name for name in sys.modules if name.startswith('toolrail')}\n"
        "    assert ours == {'toolrail', 'toolrail.errors', 'toolrail.testing', 'toolrail.testing.plugin'}\n"
    )
    assert re.search(r"^1 passed in", run(bare / "pytest", "-q", "-W", "error").stdout, re.M)


def test_nothing_asks_a_registry_for_a_package_of_our_name(bare):
    """It is on none, so whatever answered would be a stranger's."""
    listed = "import importlib.metadata as m; print(*m.requires('toolrail'), sep='\\n')"
    requirements = run(bare / "python", "-c", listed).stdout
    assert "anthropic" in requirements and "toolrail" not in requirements
    texts = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("src/**/*.py")]
    by_name = re.compile(r"(pip install|uv add|uvx|pipx \w+) (-\S+ )*['\"]?toolrail(?!\S* @ )")
    assert [path for path in texts if by_name.search(path.read_text())] == []
