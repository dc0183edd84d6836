"""Odd but healthy jobs. Each is the text of job.py or job.sh, and runs on one rank unless it says more."""

from typing import NamedTuple


class Job(NamedTuple):
    text: str
    ranks: int = 1
    shell: bool = False
    files: dict = {}  # noqa: RUF012
    variables: dict = {}  # noqa: RUF012


LIBRARY = {"src/mine.py": "NAME = 'mine'"}
EVALUATION = {**LIBRARY, "eval.sh": "export PYTHONPATH=${PYTHONPATH:-src}\npython -c 'import mine'"}
SHOW_PATH = "import os; print(os.environ.get('PYTHONPATH'))"
WATCHDOG = "[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1, OpType=ALLREDUCE)"
UPLOAD = """
import time
with open("uploaded", "wb", buffering=0) as file:
    for _ in range(50):
        file.write(bytes(20_000))
        time.sleep(0.1)
print("upload done")
"""

JOBS = {
    # Output
    "no final newline": Job("print('almost', end='')"),
    "bytes that are no text": Job(
        "import os; os.write(1, bytes(range(256)) * 50); os.write(2, b'\\xff\\xfe')"
    ),
    "a flood": Job("for n in range(150_000): print(n)"),
    "one huge line": Job("print('x' * 5_000_000)"),
    "a progress bar": Job("import sys\nfor n in range(200): sys.stderr.write(f'\\r{n}%')"),
    "output of two ranks": Job("import os\nfor n in range(500): os.write(1, b'%d\\n' % n)", ranks=2),
    "closes its streams": Job("import os; os.close(1); os.close(2); open('alive', 'w').close()"),
    "opens /dev/stdout": Job("open('/dev/stdout', 'a').write('hello\\n')"),
    "reads stdin to its end": Job("import sys; print(repr(sys.stdin.read()))"),
    "a warning from a call that the probe wraps": Job(
        "import os, subprocess, warnings\n"
        "class Path:\n"
        "    def __fspath__(self): return '/bin/true'\n"
        "warnings.warn('careful'); subprocess.run([Path()])"
    ),
    # Text that looks like a failure
    "quotes a watchdog": Job(
        f"import sys, time; print({WATCHDOG!r}, file=sys.stderr); time.sleep(2); print('step 1')"
    ),
    "survives running out of memory": Job(
        "import traceback\n"
        "try: raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')\n"
        "except RuntimeError: traceback.print_exc(limit=0)\n"
        "for n in range(5): print('step', n, 'loss', 1 / (n + 1))"
    ),
    "lacks an optional package": Job(
        "import traceback\n"
        "try: import flash_attn_absent\n"
        "except ImportError: traceback.print_exc(limit=0)\n"
        "for n in range(10): print('answer', n)"
    ),
    "exits from an except block": Job("import sys\ntry: {}['x']\nexcept KeyError: sys.exit(0)"),
    "a child that crashes": Job(
        "import subprocess, sys\n"
        "print(subprocess.run([sys.executable, '-c', 'import os; os.abort()']).returncode)"
    ),
    # The environment
    "setdefault of PYTHONPATH": Job(
        "import os, subprocess, sys\n"
        "os.environ.setdefault('PYTHONPATH', 'src')\n"
        "subprocess.run([sys.executable, '-c', 'import mine; print(mine.NAME)'], check=True)",
        files=LIBRARY,
    ),
    "setdefault of NCCL_DEBUG": Job("import os; print(os.environ.setdefault('NCCL_DEBUG', 'INFO'))"),
    "no PYTHONPATH": Job(SHOW_PATH),
    "an empty PYTHONPATH": Job(SHOW_PATH, variables={"PYTHONPATH": ""}),
    "its own PYTHONPATH": Job(SHOW_PATH, variables={"PYTHONPATH": "a::b"}),
    "PYTHONPATH in children": Job(
        "import os, subprocess, sys\n"
        f"subprocess.run([sys.executable, '-c', {SHOW_PATH!r}])\n"
        f"subprocess.run([sys.executable, '-c', {SHOW_PATH!r}], env={{**os.environ, 'PYTHONPATH': 'x'}})\n"
        "subprocess.run(['printenv', 'PYTHONPATH']); os.system('echo [$PYTHONPATH]')"
    ),
    "a child with no environment": Job("import subprocess; subprocess.run(['/usr/bin/env'], env={})"),
    "a shell's default for PYTHONPATH": Job(
        "PYTHONPATH=${PYTHONPATH:-src} python -c 'import mine; print(mine.NAME)'", shell=True, files=LIBRARY
    ),
    "the same in a script that a script runs": Job("bash eval.sh", shell=True, files=EVALUATION),
    "the same in a script that Python runs": Job("import os; os.system('bash eval.sh')", files=EVALUATION),
    "mocks the clock": Job(
        "import time, unittest.mock\n"
        "with unittest.mock.patch('time.time', side_effect=[1]), unittest.mock.patch('time.monotonic', 0):\n"
        "    open('a.bin', 'w').close(); print(time.time())"
    ),
    "keeps os.system in a class": Job(
        "import os, pickle\nclass Shell: run = os.system\nShell().run('echo hello')\n"
        "print(os.execve in os.supports_fd, pickle.loads(pickle.dumps(os.system)) is os.system, os.system)"
    ),
    "a shell's empty entry in PYTHONPATH": Job(
        "PYTHONPATH=$PYTHONPATH:other python tools/run.py",
        shell=True,
        files={**LIBRARY, "tools/run.py": "import src.mine; print(src.mine.NAME)"},
    ),
    "its own sitecustomize": Job(
        "import sys; print(sys.mark)",
        files={"site/sitecustomize.py": "import sys; sys.mark = 7"},
        variables={"PYTHONPATH": "site"},
    ),
    "shadows the standard library": Job(
        "import json, socket; print(json.A, socket.A)", files={"json.py": "A = 1", "socket.py": "A = 2"}
    ),
    # Descriptors and processes
    "expects descriptor 3": Job("import os; print(os.open('file', os.O_CREAT | os.O_WRONLY))"),
    "closes every descriptor": Job(
        "import os, sys\n"
        "os.closerange(3, 4096)\n"
        "files = [open(f'f{n}', 'w') for n in range(80)]\n"
        "try: 1 / 0\n"
        "except ZeroDivisionError: sys.exit(0)"
    ),
    "a fork that crashes with its files open": Job(
        "import ctypes, os\n"
        "if os.fork() == 0:\n"
        "    os.closerange(3, 4096)\n"
        "    files = [open(f'f{n}', 'w') for n in range(80)]\n"
        "    ctypes.string_at(0)\n"
        "print(os.WTERMSIG(os.wait()[1]))"
    ),
    "forks often": Job(
        "import os\nfor n in range(300):\n    if os.fork() == 0: os._exit(0)\n    os.wait()\nprint(n)"
    ),
    "a pool of spawned processes": Job(
        "import multiprocessing\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(2) as pool: print(pool.map(abs, [-1, -2]))"
    ),
    "becomes another program": Job("import os; os.execvp('echo', ['echo', 'replaced'])"),
    "starts itself again": Job(
        "import os, sys\n"
        "if len(sys.argv) == 1: os.execv(sys.executable, [sys.executable, __file__, 'x'])\nprint('second')"
    ),
    "leaves by os._exit": Job("import os; os.write(1, b'bye'); os._exit(0)"),
    "signals itself": Job(
        "import os, signal\n"
        "for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGABRT):\n"
        "    signal.signal(number, lambda got, _: print(got)); os.kill(os.getpid(), number)"
    ),
    "signals its own group": Job(
        "import os, signal; signal.signal(15, signal.SIG_IGN); os.killpg(0, 15); print('on')"
    ),
    "one rank ends long before the other": Job(
        "import os, time; time.sleep(int(os.environ['RANK'])); os.write(1, b'done\\n')", ranks=2
    ),
    "pickles what the probe wraps": Job(
        "import os, pickle, sys\n"
        "print([pickle.loads(pickle.dumps(f)) is f for f in (os.system, os.execv, os._exit, sys.exit)])"
    ),
    "talks to its own server": Job(
        "import socket\n"
        "server = socket.create_server(('127.0.0.1', 0))\n"
        "client = socket.create_connection(server.getsockname())\n"
        "client.sendall(b'abc'); print(server.accept()[0].recv(3), client.send(memoryview(b'de')))"
    ),
    "an upload that outlasts it": Job(
        "import subprocess, sys; subprocess.Popen([sys.executable, 'upload.py'])", files={"upload.py": UPLOAD}
    ),
    "an upload in a session of its own": Job(
        "setsid python upload.py &", shell=True, files={"upload.py": UPLOAD}
    ),
    # Wrappers
    "a pipe to tee": Job("python -c 'print(1)' 2>&1 | tee log", shell=True),
    "a wrapper that retries": Job(
        'for try in 1 0; do python -c "assert not $try" 2>/dev/null | cat; done; echo done', shell=True
    ),
    "a side program before": Job(
        "python -c 'import os; os.abort()' 2>&1 | cat; python -c 'print(2)'", shell=True
    ),
    "a side program after": Job(
        "python -c 'print(1)'; python -c 'import absent' 2>/dev/null || true", shell=True
    ),
    "a status that the wrapper expects": Job("python -c 'exit(3)' | cat; echo ${PIPESTATUS[0]}", shell=True),
    "a run that timeout ends": Job(
        "timeout 1 python -c 'import time; time.sleep(99)' | cat; echo over", shell=True
    ),
    # Files
    "rewrites and removes its files": Job(
        "import os, pickle, shutil\n"
        "os.makedirs('out/tmp')\n"
        "for n in range(3): pickle.dump(n, open('out/tmp/state.pkl', 'wb'))\n"
        "os.rename('out/tmp', 'out/done'); shutil.copytree('out', 'copy'); shutil.rmtree('out')"
    ),
    "a file name that is no text": Job("open(b'caf\\xe9.ckpt', 'wb').write(b'\\0')"),
    "removes its working directory": Job(
        "import os; os.mkdir('d'); os.chdir('d'); os.rmdir('../d'); open('/dev/null', 'w'); print('on')"
    ),
}
