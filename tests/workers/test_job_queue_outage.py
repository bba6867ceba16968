"""The job queue reports a database outage promptly, although DBOS retries by default."""

import asyncio

import pytest
from threadfold.core.errors import Unavailable
from threadfold.persistence.database import parse_url
from threadfold.workers.app_context import CompactionJob
from threadfold.workers.job_queue import JobQueue


def test_enqueueing_during_an_outage_fails_instead_of_retrying(postgres):
    url = parse_url(postgres.new_database())

    async def enqueue_during_outage():
        queue = JobQueue(url, "replica", lambda job: None, 1, 1)
        try:
            await queue.add_job(CompactionJob("group", 1, 1, 1))
            postgres.execute(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS false")
            postgres.execute(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity "
                f"WHERE datname = '{url.database}'"
            )
            with pytest.raises(Unavailable, match="job queue"):
                await asyncio.wait_for(queue.add_job(CompactionJob("group", 1, 2, 1)), 20)
        finally:
            postgres.execute(f"ALTER DATABASE {url.database} ALLOW_CONNECTIONS true")
            await queue.close()

    asyncio.run(enqueue_during_outage())
