"""For the tests that must see, or damage, what a journal has stored."""


def database_of(journal):
    return journal._database
