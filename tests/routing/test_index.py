import os
import subprocess
import sys
from statistics import fmean

import pytest

from toolrail import SetupError, Tool
from toolrail.routing import ToolIndex


def make(name, description="", input_schema=None, **options):
    definition = {
        "name": name,
        "description": description,
        "input_schema": input_schema or {"type": "object"},
    }
    return Tool.from_schema(definition, lambda ctx, arguments: None, effect="read", **options)


SHIPPING = {
    "type": "object",
    "properties": {"postcode": {"type": "string"}, "speed": {"anyOf": [{"$ref": "#/$defs/Speed"}]}},
    "$defs": {"Speed": {"enum": ["overnight", "economy"], "description": "The courier's tariff"}},
}
TOOLS = [
    make("create_refund", "Refunds a payment."),
    make("getInvoicePDF", "Fetches a bill."),
    make("quote", "Prices a delivery.", SHIPPING),
    make("escalate", "Opens a ticket.", example_queries=["Let me talk with a human"]),
    make("umzug", "Ändert die Adresse eines Kunden."),
    make("forecast", "Tomorrow's weather in a city."),
]


def names(index, query, **options):
    return [tool.name for tool in index.search(query, **options)]


@pytest.fixture(scope="module")
def model(unavailable):
    if os.environ.get("TOOLRAIL_TEST_MODELS") != "1":
        unavailable("TOOLRAIL_TEST_MODELS=1 is not set, so no embedding model is downloaded")
    try:
        ToolIndex(TOOLS, embeddings=True)
    except SetupError as error:
        unavailable(str(error))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        pytest.param("I was never REFUNDED", "create_refund", id="inflection"),
        pytest.param("send the pdf", "getInvoicePDF", id="part of a name"),
        pytest.param("my invoise", "getInvoicePDF", id="typo"),
        pytest.param("my postcode", "quote", id="parameter"),
        pytest.param("overnight please", "quote", id="nested choice"),
        pytest.param("which courier?", "quote", id="nested description"),
        pytest.param("a human, now", "escalate", id="example query"),
        pytest.param("neue Lieferadresse", "umzug", id="compound"),
        pytest.param("a\u0308ndert \ud83d", "umzug", id="decomposed letter and lone surrogate"),
    ],
)
def test_the_right_tool_comes_first(query, expected):
    assert names(ToolIndex(TOOLS), query)[0] == expected


@pytest.mark.parametrize("query", ["", "  \n", "?!", "can you do that for me", "zzzz", "string object"])
def test_a_query_that_shares_no_word_finds_nothing(query):
    assert ToolIndex(TOOLS).search(query) == []


def test_the_tools_themselves_come_back_and_ties_keep_their_order():
    twins = [make(f"mail_{letter}", "Sends mail.") for letter in "zyxwvuts"]
    index = ToolIndex(iter(twins))
    assert index.search("mail") == twins[:6]
    assert index.search("mail", k=100) == twins
    assert index.search("mail", k=0) == []
    with pytest.raises(SetupError, match="cannot be -1"):
        index.search("mail", k=-1)


def test_no_tools_and_one_tool_are_catalogues_too():
    assert ToolIndex([], embeddings=True).search("refund") == []
    assert ToolIndex(TOOLS[:1]).search("refund") == TOOLS[:1]


def test_only_the_start_of_a_huge_query_is_read():
    assert names(ToolIndex(TOOLS), "refund " + "zz " * 1_000_000 + "weather") == ["create_refund"]


@pytest.mark.parametrize("use", ["ToolIndex(tools, embeddings=True)", "LocalRouter(embeddings=True)"])
def test_words_alone_need_no_extra_and_embeddings_name_it(use):
    program = f"""
import sys
sys.modules.update(numpy=None, onnxruntime=None, tokenizers=None, huggingface_hub=None)
from toolrail.errors import SetupError
from toolrail.routing import LocalRouter, ToolIndex
from toolrail.tools import tool

tools = [tool(effect="read", name="ping", description="Pings.")(lambda: None)]
print(ToolIndex(tools).search("ping")[0].name)
try:
    {use}
except SetupError as error:
    print(error)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.startswith("ping\nRouting with embeddings needs the 'routing' extra")


def test_a_folder_without_a_model_is_a_setup_error(tmp_path):
    pytest.importorskip("onnxruntime")
    with pytest.raises(SetupError, match=r"(?s)cannot be loaded.*onnx/model\.onnx"):
        ToolIndex(TOOLS, embeddings=tmp_path)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("give me my money back", "create_refund"),
        ("is it going to rain? \ud83d", "forecast"),
        ("I want to speak to a real person", "escalate"),
        ("rain " * 5000, "forecast"),
    ],
    ids=["synonym", "lone surrogate", "example query", "longer than the model reads"],
)
def test_embeddings_find_a_tool_by_meaning(model, query, expected):
    assert names(ToolIndex(TOOLS, embeddings=True), query)[0] == expected


def test_embeddings_work_for_one_tool(model):
    assert ToolIndex(TOOLS[:1], embeddings=True).search("anything") == TOOLS[:1]


def test_a_model_loads_from_a_folder(model):
    from huggingface_hub import hf_hub_download

    folder = hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json").removesuffix("tokenizer.json")
    assert names(ToolIndex(TOOLS, embeddings=folder), "is it going to rain?", k=1) == ["forecast"]


def recall_at_six(corpus, name, embeddings):
    rows = corpus(f"routing/{name}.tools.jsonl")
    labels = {make(row["name"], row["description"], row.get("input_schema")): row["name"] for row in rows}
    index = ToolIndex(labels, embeddings)
    return fmean(
        len({labels[tool] for tool in index.search(row["query"])} & set(row["tools"])) / len(row["tools"])
        for row in corpus(f"routing/{name}.queries.jsonl")
    )


@pytest.mark.parametrize(
    ("name", "plain_bm25"), [("toole_single", 0.616), ("toole_multi", 0.743), ("bfcl_live_multiple", 0.854)]
)
def test_words_alone_do_no_worse_than_plain_bm25_on_public_sets(corpus, name, plain_bm25):
    assert recall_at_six(corpus, name, embeddings=False) >= plain_bm25


@pytest.mark.long
def test_hybrid_search_reaches_its_target_on_requests_that_need_two_tools(corpus, model):
    assert recall_at_six(corpus, "toole_multi", embeddings=True) >= 0.89
