"""Whether enough reviewers have approved. A signoff is a dict with a `count`, and may have names in `by`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Signoffs = Sequence[Mapping[str, Any]]


def person(name: str) -> str:
    """One person counts once, however they type their name."""
    return " ".join(name.casefold().split())


def counted(signoffs: Signoffs, signed_by: Iterable[str]) -> list[str]:
    """Those whose approval counts for one of them."""
    return [name for name in signed_by if not signoffs or any(_may_sign(it, name) for it in signoffs)]


def missing(signoffs: Signoffs, signed_by: Sequence[str]) -> str | None:
    """Says whose approval is still needed. None if nobody's is."""
    signed, needs = set(map(person, signed_by)), []
    for signoff in signoffs:
        if (lacking := signoff["count"] - sum(_may_sign(signoff, name) for name in signed)) <= 0:
            continue
        names = [name for name in signoff["by"] or () if person(name) not in signed]
        if not names:
            needs.append(f"{lacking} {'more ' if signed else ''}reviewer{'s' if lacking > 1 else ''}")
        elif len(names) == lacking:
            needs.append(" and ".join(names))
        else:
            needs.append(f"{lacking} of {', '.join(names)}")
    return "; ".join(needs) or None


def _may_sign(signoff: Mapping[str, Any], name: str) -> bool:
    return signoff["by"] is None or person(name) in map(person, signoff["by"])
