"""Requests that arrive while the model is busy are run together as its next batch."""

import asyncio
from collections import deque

from lit_runner.deploy.inference import Predictor, Request, Result
from lit_runner.deploy.monitoring import Metrics

_Waiting = tuple[Request, "asyncio.Future[list[Result]]"]


class Batcher:
    """Never waits for a batch to fill, so a lone request is not delayed."""

    def __init__(self, predictor: Predictor, batch_size: int, metrics: Metrics) -> None:
        self._predictor = predictor
        self._batch_size = batch_size
        self._waiting: deque[_Waiting] = deque()
        self._metrics = metrics
        metrics.queue.set_function(self._waiting.__len__)
        self._worker: asyncio.Task[None] | None = None

    def submit(self, request: Request) -> "asyncio.Future[list[Result]]":
        """Queue a request's texts. Cancelling the future takes them out again, unless the model has begun on them."""
        results = asyncio.get_running_loop().create_future()
        waiting = (request, results)
        self._waiting.append(waiting)
        results.add_done_callback(lambda _: self._withdraw(waiting))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return results

    def _withdraw(self, waiting: _Waiting) -> None:
        if waiting[1].cancelled() and waiting in self._waiting:
            self._waiting.remove(waiting)

    async def _work(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            room = self._batch_size - len(batch[0][0].texts)
            while self._waiting and (room := room - len(self._waiting[0][0].texts)) >= 0:
                batch.append(self._waiting.popleft())
            await self._answer(batch)

    async def _answer(self, batch: list[_Waiting]) -> None:
        texts = [text for request, _ in batch for text in request.texts]
        self._metrics.batch_size.observe(len(texts))
        try:
            results = iter(await asyncio.to_thread(self._predictor.run, texts))
        except Exception as error:
            if len(batch) > 1:  # Find the request that is to blame, and answer the others.
                for each in batch:
                    await self._answer([each])
            elif not batch[0][1].done():
                batch[0][1].set_exception(error)
            return
        for request, future in batch:
            own = [next(results) for _ in request.texts]
            if not future.done():
                future.set_result(own)
