"""A DBOS queue. Run in its own environment; it times each workload that is named on stdin."""

import json
import sys
import time

from dbos import DBOS

url, slots = sys.argv[1], int(sys.argv[2])
DBOS(
    config={
        "name": "peer",
        "system_database_url": url,
        "log_level": "ERROR",
        "max_executor_threads": slots + 8,
    }
)


@DBOS.workflow()
def sleep(item, seconds):
    if seconds:
        time.sleep(seconds)
    return item


DBOS.launch()
queue = DBOS.register_queue("work", worker_concurrency=slots, polling_interval_sec=0.01)
for line in sys.stdin:
    shape, count, seconds = json.loads(line)
    started = time.perf_counter()
    if shape == "chain":
        results = [queue.enqueue(sleep, n, 0).get_result(polling_interval_sec=0.01) for n in range(count)]
    else:
        handles = [queue.enqueue(sleep, n, seconds) for n in range(count)]
        results = [handle.get_result(polling_interval_sec=0.01) for handle in handles]
    assert results == list(range(count))
    print(time.perf_counter() - started, flush=True)
DBOS.destroy()
