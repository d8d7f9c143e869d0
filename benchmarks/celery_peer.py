"""Plain Celery with its Redis result backend, as its documentation sets it up."""

import os
import time

from celery import Celery

app = Celery(broker=os.environ.get("BENCHMARK_REDIS"), backend=os.environ.get("BENCHMARK_REDIS"))


@app.task(name="sleep")
def sleep(item, seconds=0):
    if seconds:
        time.sleep(seconds)
    return item
