"""A local search over tools that costs no request to Claude."""

from __future__ import annotations

import heapq
import math
import os
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import TYPE_CHECKING, Any

from toolrail.errors import SetupError
from toolrail.routing.bm25 import BM25, fragments, spaced, stems

if TYPE_CHECKING:
    from toolrail.tools import Tool

FIELD_WEIGHTS = (2.0, 1.0, 0.5, 1.0)  # name, description, parameters, example queries
WORDS_SHARE = 0.25  # of a hybrid score; meaning has the rest
MAX_QUERY_CHARACTERS = 10_000


class ToolIndex:
    """Finds the tools that fit a request, by their names, descriptions, parameters and example queries.

    By default it ranks by shared words (BM25). With `embeddings` it also ranks by meaning, which needs
    the `routing` extra: pass `True` for the default English model, or a model's name on the Hugging Face
    hub, or its folder. Building such an index blocks while the model is downloaded and loaded.
    """

    def __init__(self, tools: Iterable[Tool], embeddings: bool | str | os.PathLike[str] = False) -> None:
        self._tools = list(tools)
        documents = [_fields(tool) for tool in self._tools]
        self._by_words = [BM25(documents, FIELD_WEIGHTS, terms) for terms in (stems, fragments)]
        self._by_meaning = None
        if embeddings and self._tools:
            from toolrail.routing.embeddings import DEFAULT_MODEL, Embeddings

            model = DEFAULT_MODEL if embeddings is True else os.fspath(embeddings)
            self._by_meaning = Embeddings([_paraphrases(tool) for tool in self._tools], model)

    def search(self, query: str, k: int = 6) -> list[Tool]:
        """At most `k` tools, best first; ties keep the order in which the tools were given.

        Without embeddings, a tool that shares nothing with the query is left out.
        Only the first 10,000 characters of the query are read.
        """
        if k < 0:
            raise SetupError(f"k is the number of tools to return, so it cannot be {k}.")
        query = query.strip()[:MAX_QUERY_CHARACTERS]
        if not query or not self._tools:
            return []
        by_stems, by_fragments = (ranking.scores(query) for ranking in self._by_words)
        scores = _blend(by_stems, by_fragments, share=0.5)
        candidates: Iterable[int] = range(len(scores))
        if self._by_meaning:
            scores = _blend(scores, self._by_meaning.scores(query), share=WORDS_SHARE)
        else:
            candidates = (n for n in candidates if by_stems[n] or by_fragments[n])
        return [self._tools[n] for n in heapq.nlargest(k, candidates, key=scores.__getitem__)]


def _fields(tool: Tool) -> tuple[str, str, str, str]:
    return tool.name, tool.description, _parameters(tool), " ".join(tool.example_queries)


def _paraphrases(tool: Tool) -> list[str]:
    """The purpose also stands alone, so that a long list of parameters cannot drown it."""
    purpose = f"{spaced(tool.name)}: {tool.description}"
    return list(dict.fromkeys([purpose, f"{purpose} {_parameters(tool)}".strip(), *tool.example_queries]))


def _parameters(tool: Tool) -> str:
    return " ".join(_schema_texts(tool.input_schema))


def _schema_texts(schema: Any) -> Iterator[str]:
    """The names, descriptions and choices in a JSON Schema, without its keywords."""
    if isinstance(schema, list):
        for part in schema:
            yield from _schema_texts(part)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            match keyword, value:
                case "properties" | "$defs" | "definitions", dict():
                    for name, part in value.items():
                        yield spaced(name)
                        yield from _schema_texts(part)
                case "description", str():
                    yield value
                case "enum", list():
                    yield from (choice for choice in value if isinstance(choice, str))
                case "items" | "prefixItems" | "additionalProperties" | "anyOf" | "oneOf" | "allOf", _:
                    yield from _schema_texts(value)


def _blend(first: list[float], second: list[float], share: float) -> list[float]:
    """A weighted mean of two rankings whose scores are on different scales; `share` is the first one's."""
    return [share * a + (1 - share) * b for a, b in zip(_z_scores(first), _z_scores(second), strict=True)]


def _z_scores(scores: list[float]) -> list[float]:
    mean = fmean(scores)
    deviations = [score - mean for score in scores]
    spread = math.hypot(*deviations) / math.sqrt(len(scores)) or 1
    return [deviation / spread for deviation in deviations]
