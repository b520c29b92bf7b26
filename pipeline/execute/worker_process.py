"""A worker process of the default executor. It talks over a pipe, so it opens no port.

It is a new interpreter: a fork would copy polars' locks without its threads, and `multiprocessing`
would run the user's script again in it.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from threading import Thread

from pipeline.execute.thread_pools import size_thread_pools

# Our packages come first, since the path may hold a user's own `pipeline.py`.
_PROGRAM = """
import sys
root, descriptor, threads, *path = sys.argv[1:]
sys.path.insert(0, root)
import stages, pipeline.execute.worker_process as worker
sys.path[:] = path
worker.main(int(descriptor), int(threads))
"""


class WorkerDied(Exception):
    """The message says how, in words that follow "its process"."""


class WorkerProcess:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._pipe, far_end = Pipe()
        self._is_ready = False
        python = [sys.executable, "-P", "-X", f"utf8={sys.flags.utf8_mode}", "-c", _PROGRAM]
        arguments = [Path(__file__).parents[2], far_end.fileno(), threads, *sys.path]
        with far_end:
            self._process = subprocess.Popen(
                [*python, *map(str, arguments)],
                stdin=subprocess.PIPE,
                pass_fds=[far_end.fileno()],
                process_group=0,  # Ctrl-C reaches only the parent, which ends its workers
            )

    def import_stages(self, names: list[str]) -> None:
        """Have it import these stages and their libraries while it waits for its first job."""
        self._pipe.send(names)

    def ask(self, setup: bytes, request: bytes, limit_bytes: int) -> bytes | str:
        """What `worker_requests.serve` answers in that process, or why the process is unfit."""
        try:
            self._is_ready = self._is_ready or self._pipe.recv()
            self._pipe.send((setup, request, limit_bytes))
            answer: bytes | str = self._pipe.recv()
        except (EOFError, OSError):
            if (code := self._process.wait()) >= 0 and not self._is_ready:
                return f"{sys.executable} {_how_it_ended(code)} while it started."
            raise WorkerDied(_how_it_ended(code)) from None
        return answer

    def stop(self) -> None:
        """End it at once. A thread that waits in `ask` gets WorkerDied."""
        self._process.kill()
        self._process.wait()
        if self._process.stdin:
            self._process.stdin.close()


def _how_it_ended(code: int) -> str:
    if code == -signal.SIGKILL:
        return "was killed, most likely for lack of memory"
    return f"ended with exit code {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"


def main(descriptor: int, threads: int) -> None:
    Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(OSError):  # where memory runs out, Linux then kills a worker and not the parent
        Path("/proc/self/oom_score_adj").write_text("1000")
    size_thread_pools(threads)
    from pipeline.execute.worker_requests import import_stages, serve  # it imports polars

    pipe = Connection(descriptor)
    with suppress(EOFError, ConnectionError):  # the parent has ended
        pipe.send(True)  # it is ready
        while True:
            if isinstance(message := pipe.recv(), list):
                import_stages(message)
                continue
            setup, request, limit_bytes = message
            answer = serve(setup, request, threads, limit_bytes)
            print(end="", flush=True)  # what a user's stage printed
            pipe.send(answer)


def _exit_with_parent() -> None:
    os.read(0, 1)  # the parent writes nothing, so this returns when it has ended
    os._exit(1)
