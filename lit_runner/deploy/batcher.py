"""Requests that arrive while the model is busy are run together as its next batch."""

import asyncio
from collections import deque
from dataclasses import dataclass

from lit_models.handlers import Result
from lit_models.handlers.predictor import Predictor
from lit_models.handlers.requests import Request
from lit_runner.deploy.monitoring import Metrics


@dataclass(eq=False)
class _Job:
    """A request in the queue, and the future through which it gets its results."""

    request: Request
    results: asyncio.Future[list[Result]]


class Batcher:
    """Runs the model on one batch at a time. It never waits for a batch to fill, so a lone request is not delayed."""

    def __init__(self, predictor: Predictor, batch_size: int, metrics: Metrics) -> None:
        self._predictor = predictor
        self._batch_size = batch_size
        self._metrics = metrics
        self._queue: deque[_Job] = deque()
        self._worker: asyncio.Task[None] | None = None
        metrics.queue.set_function(lambda: len(self._queue))

    def submit(self, request: Request) -> asyncio.Future[list[Result]]:
        """Queue a request's texts. Cancelling the future takes them out again, unless the model has begun on them."""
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
        while self._queue:
            await self._run_batch(self._take_batch())

    def _take_batch(self) -> list[_Job]:
        """Take the first job from the queue, however large it is, and as many of the next as fit beside it."""
        batch = [self._queue.popleft()]
        text_count = len(batch[0].request.texts)
        while self._queue:
            text_count += len(self._queue[0].request.texts)
            if text_count > self._batch_size:
                break
            batch.append(self._queue.popleft())
        return batch

    async def _run_batch(self, batch: list[_Job]) -> None:
        texts = [text for job in batch for text in job.request.texts]
        self._metrics.batch_size.observe(len(texts))
        try:
            results = await asyncio.to_thread(self._predictor.run, texts)
        except Exception as error:
            if len(batch) > 1:  # Find the request that is to blame, and answer the others.
                for job in batch:
                    await self._run_batch([job])
            elif not batch[0].results.done():
                batch[0].results.set_exception(error)
            return
        start = 0
        for job in batch:
            end = start + len(job.request.texts)
            if not job.results.done():  # The client may have left meanwhile.
                job.results.set_result(results[start:end])
            start = end
