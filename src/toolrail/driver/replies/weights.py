"""A transcript with a weight on each part, from which a compaction chooses what gives way."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from toolrail.claude import input_bound, input_estimate
from toolrail.core import outline, stand_ins
from toolrail.core.limits import fair_share
from toolrail.core.summaries import result_text
from toolrail.core.transcript import references
from toolrail.driver.replies.prompt import Prompt, Size

SMALL = 256
"""Tokens that are not worth a compaction."""
_BULKY = 2_000  # characters
_BEGINNING = 200  # characters that stay of a result which is put aside
_NOTICE_BEGINNING = 600  # a notice names its call, arguments and outcome first


class Context:
    """The parts of a prompt, with the tokens that each takes."""

    def __init__(
        self, prompt: Prompt, size: Size, *, at_most: bool = False, between_runs: bool = False
    ) -> None:
        """With `at_most` the weights add up to the size's bound, and else to its likely tokens."""
        self.prompt, self.parts = prompt, prompt.transcript.parts
        self._weigh: Callable[[Any], int] = input_bound if at_most and not size.counted else input_estimate
        self.prefix, self.weights = self._shares(size, size.bound if at_most else size.likely)
        cuts = outline.cuts(self.parts)
        self._turns = sorted(set(outline.openings(self.parts)).intersection(cuts))
        self.current = len(self.parts) if between_runs else max(self._turns, default=0)
        """Where the open run begins."""
        fresh = max(len(prompt.transcript.accepted) - 1, self.current)
        self._cuts = [cut for cut in cuts if cut <= fresh]
        self.pinned = self._pinned()
        """The parts that stay whatever goes: the run's opening, and the newest briefing."""
        self.last = self._cuts[-1]
        """Where the parts begin that the next reply is about."""

    def _shares(self, size: Size, total: int) -> tuple[float, list[float]]:
        """Spreads the total over the prefix and the parts. What the API measured stays as it is."""
        prompt, measured = self.prompt, self.prompt.measured
        prefix = prompt.prefix.size if self._weigh is input_bound else prompt.prefix.likely
        earlier = [prefix + 1, *(self._weigh(part.blocks) for part in prompt.transcript.accepted)]
        new = [self._weigh(part.blocks) for part in prompt.transcript.unsent]
        if not size.counted or not new:
            known = total - sum(new)
        elif measured and measured.inserted is None:
            known = min(measured.tokens, total - sum(new) // 2)
        else:
            known = total * sum(earlier) // (sum(earlier) + sum(new))
            if any(outline.media(prompt.transcript.unsent)):  # a document's estimate can be far too low
                known = min(known, 2 * sum(earlier))
        prefix_share, *shares = _scaled(earlier, known)
        return prefix_share, shares + _scaled(new, total - known)

    def _pinned(self) -> set[int]:
        pinned = set([index for index, part in enumerate(self.parts) if part.source == "briefing"][-1:])
        for index in range(self.current, len(self.parts)):
            if self.parts[index].source in ("reply", "draft"):
                break
            if self.parts[index].source not in ("summary", "history"):
                pinned.add(index)
        return pinned

    def weight(self, start: int = 0, end: int | None = None) -> float:
        """The tokens of these parts, without those that are pinned."""
        return sum(
            self.weights[index] for index in range(len(self.parts))[start:end] if index not in self.pinned
        )

    def movable(self, end: int) -> float:
        """The tokens that dropping the parts before `end` would free. An earlier summary is only replaced."""
        return self.weight(int(bool(self.parts) and self.parts[0].source == "summary"), end)

    @property
    def fixed(self) -> float:
        """The tokens that no compaction can free."""
        return self.prefix + sum(self.weights[index] for index in self.pinned - set(self._cuttable))

    @property
    def fresh(self) -> float:
        """The tokens of the last reply and its results, and of the run's notices."""
        return self.weight(self.last) + sum(
            self.weights[index] for index in self.pinned & set(self._cuttable)
        )

    @property
    def _cuttable(self) -> list[int]:
        results = (
            index for index in range(self.last, len(self.parts)) if self.parts[index].source == "result"
        )
        notes = (index for index in self.pinned if self.parts[index].source == "note")
        return [*notes, *results]

    def recent(self, limit: float) -> int:
        """Where the parts begin that stay whole: a quarter of `limit`, or the last turn if that fits it."""
        is_long_run = self.weight(self.current) > limit
        starts = [cut for cut in (self._cuts if is_long_run else self._turns) if cut < self.last]
        chosen = end = self.last if is_long_run else self.current
        tail = 0.0
        for start in reversed([start for start in starts if start < end]):
            tail += self.weight(start, chosen)
            is_last_turn = chosen == end and not is_long_run and self.weight(start) <= max(limit, SMALL)
            if tail > limit / 4 and not is_last_turn:
                break
            chosen = start
        return chosen

    def turn_after(self, part: int) -> int | None:
        return next((start for start in self._turns if start > part), None)

    def put_aside(self, end: int) -> dict[str, str]:
        """Stand-ins for the bulky results, notices and media before `end`. The weights follow."""
        texts = self._stand_ins(set(range(end)) - self.pinned, stand_ins.old_result, _BEGINNING, _BULKY)
        before = self.weights.copy()
        for place, text in texts.items():
            index, position, *inside = map(int, place.split("."))
            block = self.parts[index].blocks[position]
            freed = self._weigh(block["content"][inside[0]] if inside else block) - self._weigh(text)
            self.weights[index] -= before[index] * freed / self._weigh(self.parts[index].blocks)
        return texts

    def cut_fresh(self, tokens: float) -> dict[str, str]:
        """Stand-ins that bring the newest results and notices down to about so many tokens."""
        cuttable = self._cuttable
        taken = sum(self.weights[index] for index in cuttable)
        room = tokens - (self.fresh - taken)
        if not SMALL <= room < taken:
            return {}
        texts = [text for _, text in self._texts(cuttable)]
        share_of_text = self._weigh(texts) / self._weigh([self.parts[index].blocks for index in cuttable])
        lengths = [len(text) for text in texts]
        allowed = sum(lengths) * room / max(taken * share_of_text, room)
        return self._stand_ins(
            cuttable, stand_ins.cut_result, max(fair_share(lengths, int(allowed)), _BEGINNING)
        )

    def _stand_ins(
        self, indexes: Collection[int], for_result: Callable[[str, int], str], keep: int, above: int = 0
    ) -> dict[str, str]:
        """Stand-ins for the media of these parts, and for long texts, of which `keep` characters stay."""
        texts = {}
        for place, text in self._texts(indexes):
            if len(text) <= max(above, keep + _NOTICE_BEGINNING):
                continue
            if self.parts[outline.part_of(place)].source == "note":
                texts[place] = stand_ins.cut_notice(text, max(keep, _NOTICE_BEGINNING))
            else:
                texts[place] = for_result(text, keep)
        for place, block in outline.media(self.parts):
            if outline.part_of(place) in indexes and place.rpartition(".")[0] not in texts:
                texts[place] = stand_ins.old_media(block["type"])
        return texts

    def _texts(self, indexes: Iterable[int]) -> list[tuple[str, str]]:
        """The text of each result and each notice among these parts, with its place."""
        texts = []
        for index in sorted(indexes):
            for position, block in enumerate(self.parts[index].blocks):
                if outline.is_result(block) and not references(block):
                    texts.append((f"{index}.{position}", result_text(block)))
                elif self.parts[index].source == "note" and block["type"] == "text":
                    texts.append((f"{index}.{position}", block["text"]))
        return texts


def _scaled(weights: list[int], total: int) -> list[float]:
    rate = max(total, 0) / max(sum(weights), 1)
    return [weight * rate for weight in weights]
