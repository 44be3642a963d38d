"""The API's limits on images and documents, which hold for a request as a whole."""

from collections.abc import Sequence

from toolrail.core.vocabulary import Block

FEW_IMAGES = 20
"""With more than this many in a request, each must be small. Ours are, but one at a URL may not be."""
MAX_IMAGES = 100


def within_limits(media: Sequence[Block], max_bytes: int, *, share: float = 1) -> bool:
    """Whether one request may hold these images and documents, within a share of each limit."""
    images = sum(block["type"] == "image" for block in media)
    return sum(len(_data(block)) for block in media) <= max_bytes * share and images <= MAX_IMAGES * share


def _data(block: Block) -> str:
    match block:
        case {"source": {"data": str(data)}}:
            return data
    return ""
