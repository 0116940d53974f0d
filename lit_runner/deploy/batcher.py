"""Runs the model for a server's requests. Those that arrive while it is busy are run together as its next batch."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass

from lit_models.handlers import Result
from lit_models.handlers.base import Work
from lit_models.handlers.predictor import Predictor
from lit_models.handlers.requests import Request
from lit_runner.deploy.monitoring import Metrics

_TURN_SECONDS = 0.2
_CHARACTERS_PER_TEXT = 2048
"""A longer text counts as several towards the size of a batch, so that short requests do not wait for it there."""


@dataclass(eq=False)
class _Job:
    """A request in the queue, and the future through which it gets its results."""

    request: Request
    results: asyncio.Future[list[Result]]

    @property
    def size(self) -> int:
        return sum(1 + (len(text) + len(pair or "")) // _CHARACTERS_PER_TEXT for text, pair in self.request.texts)


@dataclass
class _Batch:
    """Some requests that the model has begun on."""

    jobs: list[_Job]
    work: Work[list[Result]]


def _take_turn(work: Work[list[Result]]) -> list[Result] | None:
    """Go on with some work for a moment. Return its results if it has ended."""
    end_of_turn = time.monotonic() + _TURN_SECONDS
    try:
        while True:
            next(work)
            if time.monotonic() >= end_of_turn:
                return None
    except StopIteration as end:
        return end.value


class Batcher:
    """Runs the model on one batch at a time. It never waits for a batch to fill, so a lone request is not delayed.

    A batch that takes long, such as the windows of a book, takes turns with those that come after it. A request for
    reasons takes many passes of the model, so it is a batch of its own.
    """

    def __init__(self, predictor: Predictor, batch_size: int, metrics: Metrics) -> None:
        self._predictor = predictor
        self._batch_size = batch_size
        self._metrics = metrics
        self._queue: deque[_Job] = deque()
        self._begun: deque[_Batch] = deque()
        self._worker: asyncio.Task[None] | None = None
        metrics.queue.set_function(lambda: len(self._queue))

    def submit(self, request: Request) -> asyncio.Future[list[Result]]:
        """Queue a request's texts. Cancelling the future takes them out again, or ends the work on them."""
        job = _Job(request, asyncio.get_running_loop().create_future())
        self._queue.append(job)
        job.results.add_done_callback(lambda _: self._remove_if_cancelled(job))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._run_until_empty())
        return job.results

    def _remove_if_cancelled(self, job: _Job) -> None:
        if job.results.cancelled() and job in self._queue:
            self._queue.remove(job)

    async def _run_until_empty(self) -> None:
        while self._queue or self._begun:
            if self._begun:
                await self._give_turn(self._begun.popleft())
            if self._queue:
                await self._give_turn(self._begin(self._take_jobs()))

    def _take_jobs(self) -> list[_Job]:
        """Take the first job from the queue, however large it is, and as many of the next as fit beside it."""
        jobs = [self._queue.popleft()]
        size = jobs[0].size
        while self._queue and not jobs[0].request.explain and not self._queue[0].request.explain:
            size += self._queue[0].size
            if size > self._batch_size:
                break
            jobs.append(self._queue.popleft())
        return jobs

    def _begin(self, jobs: list[_Job]) -> _Batch:
        texts = [text for job in jobs for text in job.request.texts]
        self._metrics.batch_size.observe(len(texts))
        if jobs[0].request.explain:
            return _Batch(jobs, self._predictor.work_with_evidence(texts))
        return _Batch(jobs, self._predictor.work(texts))

    async def _give_turn(self, batch: _Batch) -> None:
        jobs = batch.jobs
        if all(job.results.done() for job in jobs):  # The clients have left.
            return
        try:
            results = await asyncio.to_thread(_take_turn, batch.work)
        except Exception as error:
            if len(jobs) > 1:  # Find the request that is to blame, and answer the others.
                self._begun.extend(self._begin([job]) for job in jobs)
            elif not jobs[0].results.done():
                jobs[0].results.set_exception(error)
            return
        if results is None:
            self._begun.append(batch)
            return
        start = 0
        for job in jobs:
            end = start + len(job.request.texts)
            if not job.results.done():  # The client may have left meanwhile.
                job.results.set_result(results[start:end])
            start = end
