"""Ranking by meaning, with a small sentence-embedding model that runs locally through ONNX."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path

from toolrail.errors import SetupError, missing_extra

try:
    import numpy as np
    import onnxruntime  # type: ignore[import-untyped]
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError
    from numpy.typing import NDArray
    from tokenizers import Tokenizer, Truncation
except ImportError as error:
    raise missing_extra("routing", "Routing with embeddings") from error

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256

Vector = NDArray[np.float32]


class Encoder:
    """A sentence-transformers model in its usual layout, from a folder or the Hugging Face hub."""

    def __init__(self, model: str) -> None:
        options = onnxruntime.SessionOptions()
        # Texts this short gain little from more threads, and the application needs its cores.
        options.intra_op_num_threads = 1
        try:
            self._tokenizer = Tokenizer.from_file(str(_fetch(model, "tokenizer.json"))).compile()
            self._session = onnxruntime.InferenceSession(
                _fetch(model, "onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
            )
            self._first_token_only = _pools_first_token(model)
        except Exception as error:  # onnxruntime's errors share no narrower class
            raise SetupError(
                f"The embedding model {model!r} cannot be loaded: {error}\nName a model on the Hugging Face "
                "hub, or a folder, that holds tokenizer.json and onnx/model.onnx."
            ) from error
        self._inputs = [node.name for node in self._session.get_inputs()]
        # One changed tool should not cost all of them again. Queries are private, and are not kept.
        self.encode_document = functools.lru_cache(maxsize=10_000)(self.encode)

    def encode(self, text: str) -> Vector:
        """A vector of length 1. Texts go one at a time: on a CPU, padding costs more than a batch saves."""
        text = text.encode(errors="replace").decode()  # the tokenizer refuses lone surrogates
        tokens = self._tokenizer.encode(text, padding=None, truncation=Truncation(MAX_TOKENS))
        columns = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {name: np.array([columns[name]], dtype=np.int64) for name in self._inputs}
        states = self._session.run(None, feed)[0][0]
        return _unit(states[0] if self._first_token_only else states.mean(axis=0))


class Embeddings:
    """Scores documents against a query. A document is several texts that say the same in different ways."""

    def __init__(self, documents: Sequence[Sequence[str]], model: str) -> None:
        self._encoder = _shared_encoder(model)
        vectors = [
            _unit(np.sum([self._encoder.encode_document(text) for text in texts], axis=0))
            for texts in documents
        ]
        # What all documents have in common tells none apart, and lets the vaguest one match every query.
        centre = np.mean(vectors, axis=0)
        self._vectors = np.array([_unit(vector - centre) for vector in vectors])

    def scores(self, query: str) -> list[float]:
        scores: list[float] = (self._vectors @ self._encoder.encode(query)).tolist()
        return scores


@functools.lru_cache(maxsize=2)
def _shared_encoder(model: str) -> Encoder:
    """Indexes share a model, since one is built for each agent and each change of its tools."""
    return Encoder(model)


def _fetch(model: str, name: str) -> Path:
    folder = Path(model).expanduser()
    return folder / name if folder.is_dir() else Path(hf_hub_download(model, name))


def _pools_first_token(model: str) -> bool:
    try:
        settings = _fetch(model, "1_Pooling/config.json").read_bytes()
    except (FileNotFoundError, EntryNotFoundError):
        return False
    return bool(json.loads(settings).get("pooling_mode_cls_token"))


def _unit(vector: Vector) -> Vector:
    return vector / np.float32(np.linalg.norm(vector) or 1)
