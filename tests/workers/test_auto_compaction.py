"""The cost of an auto-compaction, and its optimistic concurrency."""

import asyncio
from contextlib import asynccontextmanager

from support.messages import make_ticket_chat
from threadfold.core.drafts import parse_drafts
from threadfold.core.records import Actor, AutoCompaction
from threadfold.domain import history, prompts
from threadfold.domain.compaction import automatic
from threadfold.persistence import compactions
from threadfold.resolvers import conversations
from threadfold.resolvers.caller import Caller
from threadfold.server.bootstrap import open_app_context
from threadfold.server.settings import Settings
from threadfold.workers import auto_compaction, compaction_job


@asynccontextmanager
async def open_due_conversation(database_url):
    """Yield an application context, a conversation over its threshold, and the queued jobs."""
    jobs = []
    async with open_app_context(Settings(database_url=database_url), jobs.append) as app:
        settings = {"token_budget": 1000, "auto_compaction": AutoCompaction(keep_recent=4)}
        conversation = await conversations.create_conversation(
            Caller(app, Actor("default")), settings
        )
        drafts = parse_drafts(make_ticket_chat(30))
        conversation, _ = await app.database.write(history.append_drafts, conversation, drafts)
        yield app, conversation, jobs


def test_one_auto_compaction_builds_five_prompts(new_database, monkeypatch):
    """One prompt checks the threshold, two size the summary, and two measure its effect."""
    build_prompt, calls = prompts.build_prompt, []

    def record_call(*arguments, **keywords):
        calls.append(arguments)
        return build_prompt(*arguments, **keywords)

    monkeypatch.setattr(prompts, "build_prompt", record_call)

    async def run_compaction():
        async with open_due_conversation(new_database()) as (app, conversation, jobs):
            number = await auto_compaction.start_and_wait(app, conversation, 0)
            await compaction_job.run_job(app, *jobs)
            await app.background.close(60)
            return await app.database.read(compactions.get_compaction, conversation.key, number)

    assert asyncio.run(run_compaction()).status == "APPLIED"
    assert len(calls) == 5


def test_write_rechecks_the_threshold_if_the_conversation_changed(new_database):
    async def raise_budget_before_write():
        async with open_due_conversation(new_database()) as (app, conversation, _):
            arguments = app.models, conversation.key
            baseline = await app.database.read(automatic.build_baseline_if_due, *arguments)
            assert baseline
            caller = Caller(app, Actor("default"))
            await conversations.update_conversation(
                caller, conversation.id, {"token_budget": 100_000}
            )
            return await app.database.write(automatic.create_if_due, *arguments, baseline)

    assert asyncio.run(raise_budget_before_write()) is None
