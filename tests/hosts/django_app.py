"""A Django application whose tool, guard and approval function use the ORM. It prints what happened.

python django_app.py FOLDER [--gevent] [--asyncio]
"""

import sys

if "--gevent" in sys.argv:
    from gevent import monkey

    monkey.patch_all()

import asyncio
import json
from pathlib import Path

import django
from django.conf import settings
from django.db import connection, models

from toolrail import Agent, SetupError, tool
from toolrail.testing import Call, FakeClaude

folder = Path(sys.argv[1])
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": folder / "shop.db"}}
)
django.setup()


class Refund(models.Model):
    euros = models.IntegerField()

    class Meta:
        app_label = "shop"


def is_not_the_first(ctx, arguments):
    return Refund.objects.exists()


def is_below_the_limit(ctx, call):
    return Refund.objects.count() < 5


@tool(effect="write", approval=is_not_the_first)
def refund(euros: int) -> int:
    return Refund.objects.create(euros=euros).pk


with connection.schema_editor() as editor:
    editor.create_model(Refund)

claude = FakeClaude([Call("refund", {"euros": 5}), Call("refund", {"euros": 6}), "Done."])
agent = Agent(
    "shop", tools=[refund], guards=[is_below_the_limit], client=claude.client(), db=folder / "journal.db"
)
try:
    result = asyncio.run(agent.run("Go")) if "--asyncio" in sys.argv else agent.run_sync("Go")
    answer = [call.outcome for call in result.calls]
except SetupError as error:
    answer = str(error)
print(json.dumps({"answer": answer, "requests": len(claude.requests), "refunds": Refund.objects.count()}))
