"""Prints the median microseconds that it takes to fork a child and see it exit."""

import os
import time

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
times = []
for _ in range(2000):
    began = time.perf_counter()
    if os.fork() == 0:
        os._exit(0)
    os.wait()
    times.append(time.perf_counter() - began)
print(sorted(times)[len(times) // 2] * 1e6)
