"""What the arguments of operations are drawn from."""

CHATS = ["ann-1", "ann-2", "ann-3", "bob-1"]
HOSTS = [0, 0, 1]
WHICH = [0, 0, 1, 2]
"""Which of the things that an operation could act on it takes, counting back from the newest."""
WISHES = {
    "refund": ["refund A 300", "refund A 300", "refund B 200", "refund A 40", "refund A 400", "refund Z 10"],
    "payout": ["payout 1000", "payout 70"],
    "charge": ["charge A", "charge A", "charge B"],
    "credit": ["credit A", "credit A", "credit B"],
    "lock": ["lock on", "lock off"],
    "voucher": ["lookup A + voucher A 60", "lookup B + voucher B 30", "voucher A 30", "voucher A -50"],
    "reship": ["reship A", "reship A", "reship B"],
    "wire": ["wire A", "wire B", "read_mail"],
    "statement": ["statement A", "statement A", "statement B", "statement Z"],
    "hand_over": ["hand_over", "lookup A"],
    "transfer": ["transfer A", "transfer B"],
    "export": ["export A", "export B"],
    "billing": [
        "billing refund A 300",
        "billing charge A",
        "billing reship A",
        "billing wire A",
        "billing export A",
    ],
}
"""By the tool that they are about."""


def a_chat(chance):
    return chance.favourite(CHATS, 3)


def a_priced_tool(chance):
    return chance.choice(chance.priced)


def an_invoice(chance):
    return chance.favourite(["1042", "#1042", "2026.1", "2026.10"], 4)


def a_tool(chance):
    if chance.priced and chance.random() < 0.85:
        return a_priced_tool(chance)
    return chance.favourite(["refund", "refund", *WISHES], 3)


def a_wish(chance):
    tool = a_tool(chance)
    if tool in WISHES:
        return chance.choice(WISHES[tool])
    more = chance.favourite(["", "", "items=a", "items=a,b", "items=b", "coupon=X", "reason=again"], 4)
    return f"{'billing ' * rarely(chance)}{tool} {an_invoice(chance)} {more}".strip()


def some_turns(chance):
    def turn():
        return " + ".join(a_wish(chance) for _ in range(chance.choice([1, 1, 1, 2, 3])))

    return [turn() for _ in range(chance.choice([1, 1, 1, 2, 3]))]


def some_of(options):
    return lambda chance: chance.choices(list(options), k=chance.choice([1, 1, 2, 3]))


def rarely(chance):
    return chance.random() < 0.15


def pick(items, which):
    return items[-1 - which % len(items)] if items else None
