"""The Django recipe of the manual works in a configured project. The others run with their page."""

import os
from pathlib import Path

from tests.processes.children import Child
from tests.test_docs import examples
from toolrail.testing import FakeClaude

PAGE = Path(__file__).parents[2] / "docs/delivery.md"


def in_a_django_project(folder, claude):
    import django
    from django.conf import settings
    from django.contrib import auth
    from django.core import mail, management
    from django.test import RequestFactory

    os.chdir(folder)
    os.environ.update(ANTHROPIC_BASE_URL=claude, ANTHROPIC_API_KEY="fake", TOOLRAIL_DB="journal.db")
    settings.configure(
        INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
        EMAIL_BACKEND="django.core.mail.backends.locmem.EmailBackend",
    )
    django.setup()
    management.call_command("migrate", verbosity=0)
    recipe = {}
    exec(next(source for source in examples(PAGE) if "django" in source), recipe)

    request = RequestFactory().post("/ask", {"text": "Where is it?", "id": "1"})
    request.user = auth.get_user_model().objects.create(username="maria", email="maria@example.com")
    statuses = [recipe["ask"](request).status_code for _ in range(2)]
    recipe["agent"].resume_due_sync()
    return statuses, [(sent.to, sent.body) for sent in mail.outbox]


def test_the_django_recipe_emails_a_reply_once(tmp_path):
    with FakeClaude(["It ships today."]).serve() as claude:
        outcome = Child(in_a_django_project, tmp_path, claude).result()
    assert outcome == ([204, 204], [(["maria@example.com"], "It ships today.")])
