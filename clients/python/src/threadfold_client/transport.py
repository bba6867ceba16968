"""All network I/O of the client, in a blocking and an asynchronous variant."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing
from functools import cache
from typing import Any

import httpx

from .errors import Unavailable
from .plans import Plan, Request
from .protocol import Endpoint, Subscription

# Loading the CA certificates is slow, so all connection pools share one SSL context.
_get_ssl_context = cache(httpx.create_ssl_context)


class Transport:
    """The connection pools for one endpoint, and the executors of request plans."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._pool = httpx.Client(verify=_get_ssl_context())
        self._async_pools: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}

    def _get_async_pool(self) -> httpx.AsyncClient:
        """Return the running event loop's pool, because loops cannot share connections."""
        running_loop = asyncio.get_running_loop()
        if running_loop not in self._async_pools:
            for loop in list(self._async_pools):
                if loop.is_closed():
                    self._async_pools.pop(loop, None)
            self._async_pools[running_loop] = httpx.AsyncClient(verify=_get_ssl_context())
        return self._async_pools[running_loop]

    def close_pool(self) -> None:
        self._pool.close()

    async def close_pools_async(self) -> None:
        """Close the blocking pool and the pool of the running event loop."""
        self.close_pool()
        await self._get_async_pool().aclose()

    def run_plan[Result](self, plan: Plan[Result]) -> Result:
        http_plan, outcome = self._endpoint.to_http_plan(plan), None
        while True:
            try:
                step = http_plan.send(outcome)
                if isinstance(step, httpx.Request):
                    outcome = self._pool.send(step)
                else:
                    outcome = time.sleep(step)
            except httpx.TransportError as error:
                outcome = error
            except StopIteration as stop:
                return stop.value

    async def run_plan_async[Result](self, plan: Plan[Result]) -> Result:
        http_plan, outcome = self._endpoint.to_http_plan(plan), None
        while True:
            try:
                step = http_plan.send(outcome)
                if isinstance(step, httpx.Request):
                    outcome = await self._get_async_pool().send(step)
                else:
                    outcome = await asyncio.sleep(step)
            except httpx.TransportError as error:
                outcome = error
            except StopIteration as stop:
                return stop.value

    def stream_events[Event](
        self, request: Request, parse_event: Callable[[Any], Event]
    ) -> Iterator[Event]:
        """Yield the events of a subscription, and reconnect after a failure."""
        subscription = Subscription(self._endpoint, request)
        while not subscription.is_complete:
            try:
                response = self._pool.send(subscription.start_attempt(), stream=True)
                with closing(response):
                    for chunk in response.iter_bytes():
                        yield from map(parse_event, subscription.parse_events(chunk))
                subscription.finish_attempt(response)
            except (httpx.TransportError, Unavailable) as error:
                time.sleep(subscription.record_failure(error))

    async def stream_events_async[Event](
        self, request: Request, parse_event: Callable[[Any], Event]
    ) -> AsyncIterator[Event]:
        """Yield the events of a subscription, and reconnect after a failure."""
        subscription = Subscription(self._endpoint, request)
        while not subscription.is_complete:
            try:
                pool = self._get_async_pool()
                response = await pool.send(subscription.start_attempt(), stream=True)
                async with aclosing(response):
                    async for chunk in response.aiter_bytes():
                        for event in subscription.parse_events(chunk):
                            yield parse_event(event)
                subscription.finish_attempt(response)
            except (httpx.TransportError, Unavailable) as error:
                await asyncio.sleep(subscription.record_failure(error))
