"""A server program on 127.0.0.1."""

import socket
import subprocess
import time
from pathlib import Path


class Server:
    """It keeps its files in `folder`, and its port through a restart."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]

    def command(self):
        """The arguments, and all of the variables."""
        raise NotImplementedError

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self):
        log, (arguments, variables) = self.folder / "log", self.command()
        with log.open("w") as output:
            self.process = subprocess.Popen(
                arguments, env=variables, cwd=self.folder, stdout=output, stderr=output
            )
        for _ in range(2400):  # tries rather than a deadline, which a paused machine would use up
            if self.is_ready():
                return
            if self.process.poll() is not None:
                break
            time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")

    def stop(self):
        """As in a crash: replies on their way are cut."""
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
