"""tau-bench's airline policy as rules. Each check's docstring names a section, and paraphrases its line."""

from collections import Counter
from datetime import datetime, timedelta

from toolrail.rules import After, Check

NOW = datetime.fromisoformat("2024-05-15T15:00")  # the policy states the time
FREE_BAGS = {
    "regular": {"basic_economy": 0, "economy": 1, "business": 2},
    "silver": {"basic_economy": 1, "economy": 2, "business": 3},
    "gold": {"basic_economy": 2, "economy": 3, "business": 3},
}


def done(ctx, *tools):
    return [call for call in ctx.calls if call.name in tools and call.outcome == "ok"]


def reservation(ctx, asked):
    """As it was looked up, with the changes made since. The results of changes repeat the old cabin."""
    found = {}
    for call in done(
        ctx, "get_reservation_details", "update_reservation_flights", "update_reservation_baggages"
    ):
        if call.arguments["reservation_id"] == asked["reservation_id"]:
            cabin = call.arguments.get("cabin") or found.get("cabin") or call.output["cabin"]
            found = call.output | {"cabin": cabin}
    return found


def legs(trip):
    return [(flight["flight_number"], flight["date"]) for flight in trip["flights"]]


def payment_mix(ctx, asked):
    """Book: up to one certificate, one credit card and three gift cards."""
    kinds = Counter(method["payment_id"].rpartition("_")[0] for method in asked["payment_methods"])
    return kinds <= Counter(certificate=1, credit_card=1, gift_card=3)


def bag_allowance(ctx, asked):
    """Book: membership and cabin set the free bags, and only the others are paid for."""
    trip = reservation(ctx, asked) if "reservation_id" in asked else asked
    user = ctx.last("get_user_details", user_id=trip["user_id"])
    tiers = [user["membership"]] if user else FREE_BAGS
    free = (FREE_BAGS[tier][trip["cabin"]] * len(trip["passengers"]) for tier in tiers)
    return any(asked["nonfree_baggages"] == max(0, asked["total_baggages"] - bags) for bags in free)


def basic_economy_stays(ctx, asked):
    """Modify: in basic economy the cabin may change, but not the flights."""
    booked = reservation(ctx, asked)
    return booked["cabin"] != "basic_economy" or legs(asked) == legs(booked)


def same_route(ctx, asked):
    """Modify: origin, destination and kind of trip stay, and the agent must check that."""
    booked = reservation(ctx, asked)
    direct = [flight for call in done(ctx, "search_direct_flight") for flight in call.output]
    paired = [
        flight for call in done(ctx, "search_onestop_flight") for pair in call.output for flight in pair
    ]
    known = {flight["flight_number"]: flight for flight in [*direct, *paired, *booked["flights"]]}
    if legs(asked) == legs(booked):
        return True
    if not all(number in known for number, _ in legs(asked)):
        return False
    route = [known[number] for number, _ in legs(asked)]
    end = booked["origin" if booked["flight_type"] == "round_trip" else "destination"]
    arrives = any(flight["destination"] == booked["destination"] for flight in route)
    return arrives and (route[0]["origin"], route[-1]["destination"]) == (booked["origin"], end)


def not_flown(ctx, asked):
    """Cancel: a trip that is partly flown goes to a person."""
    return all(date >= NOW.date().isoformat() for _, date in legs(reservation(ctx, asked)))


def cancellable(ctx, asked):
    """Cancel: after 24 hours it takes business class, insurance or a cancellation by the airline."""
    # No tool says that the airline has cancelled a flight, or why an insured customer wants to cancel.
    booked = reservation(ctx, asked)
    is_new = NOW - datetime.fromisoformat(booked["created_at"]) <= timedelta(hours=24)
    return is_new or booked["cabin"] == "business" or booked["insurance"] == "yes"


def compensation(ctx, asked):
    """Refund: for members, the insured and business class, once the facts are checked. It is $100 a
    traveller for a cancellation, or $50 for a delay after the trip was changed or cancelled."""
    user = ctx.last("get_user_details", user_id=asked["user_id"]) or {}
    changed = {
        call.arguments["reservation_id"]
        for call in done(ctx, "update_reservation_flights", "cancel_reservation")
    }
    for booked in (call.output for call in done(ctx, "get_reservation_details")):
        is_covered = booked["insurance"] == "yes" or booked["cabin"] == "business"
        rates = (100, 50) if booked["reservation_id"] in changed else (100,)
        is_due = is_covered or user.get("membership") in ("silver", "gold")
        if is_due and asked["amount"] / len(booked["passengers"]) in rates:
            return True
    return False


def five_passengers(ctx, asked):
    """Book: no more than five travellers."""
    return len(asked["passengers"]) <= 5


def no_certificate(ctx, asked):
    """Modify: a change is settled by gift card or credit card."""
    return not asked["payment_id"].startswith("certificate")


def bags_only_added(ctx, asked):
    """Modify: bags are only added."""
    return asked["total_baggages"] >= reservation(ctx, asked)["total_baggages"]


def same_head_count(ctx, asked):
    """Modify: the number of travellers is fixed."""
    return len(asked["passengers"]) == len(reservation(ctx, asked)["passengers"])


def checks(*functions):
    return [Check(function, message=" ".join(function.__doc__.split())) for function in functions]


LOOK_FIRST = "Modify, Cancel: the agent itself must check that the rules are met before it acts."
LOOKED_UP = After("get_reservation_details", same="reservation_id", message=LOOK_FIRST)
RULES = {
    "book_reservation": checks(five_passengers, payment_mix, bag_allowance),
    "update_reservation_flights": [LOOKED_UP, *checks(basic_economy_stays, same_route, no_certificate)],
    "update_reservation_baggages": [LOOKED_UP, *checks(bags_only_added, bag_allowance)],
    "update_reservation_passengers": [LOOKED_UP, *checks(same_head_count)],
    "cancel_reservation": [LOOKED_UP, *checks(not_flown, cancellable)],
    "send_certificate": checks(compensation),
}
