"""Imports torchrun once, and runs it in a fork for each request on the socket that is its stdin."""

import json
import os
import socket
import sys

from torch.distributed.run import main

requests = socket.socket(fileno=os.dup(0))
while (request := socket.recv_fds(requests, 1 << 20, 3))[0]:
    text, streams = request[:2]
    if os.fork() == 0:
        requests.close()
        job = json.loads(text)
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(job["folder"])
        os.environ.clear()
        os.environ.update(job["environment"])
        sys.exit(main(job["arguments"]))
    for stream in streams:
        os.close(stream)
    requests.send(b"%d" % os.waitstatus_to_exitcode(os.wait()[1]))
