"""Takes out what the API or Claude will not accept, so that the conversation can go on."""

import re

from toolrail.claude import RequestFailed
from toolrail.claude.media import FEW_IMAGES, within_limits
from toolrail.core import events as e
from toolrail.core import outline, stand_ins
from toolrail.core.transcript import Part
from toolrail.core.vocabulary import Block, Source
from toolrail.driver.driver import Driver
from toolrail.driver.replies import compaction, probes
from toolrail.driver.replies.prompt import Prompt

REFUSALS_BEFORE_A_FRESH_START = 3
"""When Claude refuses this many turns in a row, the cause may lie further back, and all earlier turns go."""
_LEFTOVERS: list[Source] = ["message", "result", "note"]
_ONLY_IF_BLAMED: list[Source] = ["result", "note", "briefing"]
_RECORD = 2_000  # characters about calls, in the place of what is withdrawn
_AFTER_THINNING = 0.5  # of each limit on media, so that the next image does not cost the cache again
_TOO_LONG = re.compile(r"(\d{3,}) tokens\D{1,60}(\d{3,})")

Media = dict[str, Block]


def hold_media_limits(driver: Driver) -> None:
    """Has the oldest images and documents give way where a request would hold too many."""
    transcript, most = driver.state.transcript, driver.setup.claude.platform.media_bytes
    if not any(outline.media(transcript.unsent)):
        return
    staying = dict(outline.media(transcript.parts))
    if within_limits(list(staying.values()), most):
        return
    leaving = {}
    for place in list(staying):
        is_sent = outline.part_of(place) < len(transcript.accepted)
        if within_limits(list(staying.values()), most, share=_AFTER_THINNING if is_sent else 1):
            break
        leaving[place] = stand_ins.old_media(staying.pop(place)["type"])
    driver.add(e.Compacted("media", leaving))


async def repair(driver: Driver, failure: RequestFailed) -> bool:
    """Changes what stands in the way of a refused request. True if it is worth sending again."""
    prompt = Prompt(driver)
    if not failure.blames_input:
        return await probes.blames_earlier_turns(prompt, failure) and await _leave_earlier_turns(prompt)
    named = _named(driver, failure)
    if texts := _for_media(driver, failure, named):
        driver.add(e.Compacted("media", texts))
        return True
    if failure.cause == "too_long":
        return await _make_room(prompt, str(failure))
    if named and driver.settings.compact is not False:
        return await compaction.drop_refused(prompt, outline.part_of(named[0]))
    return False


def _named(driver: Driver, failure: RequestFailed) -> list[str]:
    parts = driver.state.transcript.parts
    return [place for path in failure.paths if (place := outline.place_of(parts, path))]


async def _leave_earlier_turns(prompt: Prompt) -> bool:
    """What the API has never accepted is the likelier cause, and goes first. Then turns are summarised."""
    driver = prompt.driver
    if withdrawn := without_leftovers(driver):
        driver.add(withdrawn)
        return True
    if driver.settings.compact is False or not prompt.transcript.accepted:
        return False
    return await compaction.drop_refused(prompt, len(prompt.transcript.accepted) - 1)


async def _make_room(prompt: Prompt, said: str) -> bool:
    """Aims below the window that the API names. If it names none, at half of what was too long."""
    size = prompt.size()
    if numbers := _TOO_LONG.search(said):
        window, tokens = sorted(map(int, numbers.groups()))
        share = window / tokens * compaction.WINDOW_SHARE
    else:
        share = 0.5
    return await compaction.make_room(prompt, size, size.likely * share, "too_long")


def _for_media(driver: Driver, failure: RequestFailed, named: list[str]) -> dict[str, str]:
    transcript = driver.state.transcript
    media = dict(outline.media(transcript.parts))
    sent = {
        place: block for place, block in media.items() if outline.part_of(place) < len(transcript.accepted)
    }
    images = [place for place, block in media.items() if block["type"] == "image"]
    if failure.code == "image_dimensions_too_large" and len(images) > FEW_IMAGES:
        return dict.fromkeys(images[:-FEW_IMAGES], stand_ins.old_media("image"))
    if failure.status == 413:
        return {place: stand_ins.old_media(block["type"]) for place, block in _older_half(sent).items()}
    bad = {place: media[place] for place in named if place in media}
    if not bad and failure.cause == "media":
        bad = _suspects(failure, media, sent)
    return {place: stand_ins.bad_media(block["type"]) for place, block in bad.items()}


def _suspects(failure: RequestFailed, media: Media, sent: Media) -> Media:
    """The media to try without, where the API does not say which it means."""
    files = {place: id for place, block in media.items() if (id := _file_id(block))}
    if failure.status == 404:
        quoted = [place for place, id in files.items() if re.search(rf"\b{re.escape(id)}\b", str(failure))]
        return {place: media[place] for place in quoted or list(files)[:1]}
    if failure.paths:
        return {}
    # What the API has accepted before is the less likely cause.
    return {place: block for place, block in media.items() if place not in sent} or _older_half(sent)


def _file_id(block: Block) -> str | None:
    match block:
        case {"file_id": str(id)} | {"source": {"file_id": str(id)}}:
            return id
    return None


def _older_half(media: Media) -> Media:
    return dict(list(media.items())[: (len(media) + 1) // 2])


def withdraw_refused(driver: Driver, failure: RequestFailed) -> None:
    """Withdraws what the API refuses for good. If it points at nothing that is there, the failure is raised.

    The message goes in any case, since its sender is told that it failed.
    """
    if not failure.blames_input:
        raise failure
    transcript, named = driver.state.transcript, _named(driver, failure)
    if not named and failure.status and failure.cause != "too_long":
        raise RequestFailed(str(failure), "unrecognised")
    blamed = transcript.unsent
    if named and all(".content." in path for path in failure.paths):
        places = set(map(outline.part_of, named))
        blamed = [part for index, part in enumerate(blamed, len(transcript.accepted)) if index in places]
    sources: list[Source] = ["history", "message", "instruction"]
    sources += [source for source in _ONLY_IF_BLAMED if any(part.source == source for part in blamed)]
    driver.add(e.Withdrawn(sources, notice=_record(driver) if _has_notes(blamed) else None))


def withdraw_turn(driver: Driver) -> None:
    """Withdraws the turn that Claude has just refused, since it would refuse every later request too."""
    state, transcript = driver.state, driver.state.transcript
    parts = transcript.parts
    if transcript.refusals >= REFUSALS_BEFORE_A_FRESH_START and driver.settings.compact is not False:
        notice = stand_ins.for_turns(state, None, is_whole=False, room=_RECORD, detail="outcomes")
        briefings = [index for index, part in enumerate(parts) if part.source == "briefing"]
        driver.add(e.Compacted("refused", dropped=len(parts), kept=briefings[-1:], notice=notice))
        return
    start = max(outline.openings(parts), default=0)
    # An earlier message with no reply was worked on in this turn too. Left in, it would be done again.
    while start and parts[start - 1].source in ("message", "note", "briefing", "instruction", "record"):
        start -= 1
    has_acted = _has_notes(parts[start:]) or any(map(stand_ins.matters, driver.run.calls))
    driver.add(e.Withdrawn([], start, _record(driver) if has_acted else None))


def without_leftovers(driver: Driver) -> e.Withdrawn | None:
    """Takes out what earlier runs left unread, which a refusal may be meant for. None if there is nothing.

    A user's message is then sent alone. Any other run is there for its notices, so only old results go.
    """
    run, transcript = driver.run, driver.state.transcript
    sources: list[Source] = _LEFTOVERS if run.has_sender else ["result"]
    if (
        run.iterations
        or transcript.unsent_without(sources, keeps_message=run.has_sender) == transcript.unsent
    ):
        return None
    return e.Withdrawn(sources, notice=_record(driver), keeps_message=run.has_sender)


def _has_notes(parts: list[Part]) -> bool:
    return any(part.source in ("note", "record") for part in parts)


def _record(driver: Driver) -> str:
    decided = [call for call in driver.run.calls if call.approval]
    return stand_ins.for_withdrawal(driver.state, decided, _RECORD)
