"""The programs that take turns. Each turn gives samples in microseconds."""

import json
import select
import statistics
import subprocess
from pathlib import Path
from typing import Any, Self

from harness.cpu.tools import Tools
from harness.errors import CheckError

# Without flash attention, and with it for each 16-bit type of cache.
LLAMA_SETTINGS = ("-fa 0", "-fa 1", "-fa 1 -ctk bf16 -ctv bf16")
_REPETITIONS = 5


class Ours:
    """The example `cpu`, which sleeps between its turns. It is a context, whose end stops it."""

    def __init__(self, tools: Tools, *arguments: object) -> None:
        command, pipe = [str(it) for it in (tools.ours, *arguments)], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)
        self._limit_s = tools.limit_s
        self.samples_us: dict[str, list[float]] = {"ours": [], "limit": []}
        self.facts: dict[str, Any] = {}
        """Its `bodies`, and the `bytes` that its limit moves."""

    def __enter__(self) -> Self:
        try:
            self.facts = self._answer()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def take_turn(self) -> None:
        """Times our work, and then its limit."""
        print(file=self._process.stdin, flush=True)
        for name, samples_us in self._answer().items():
            self.samples_us[name] += samples_us

    def _answer(self) -> dict[str, Any]:
        output = self._process.stdout
        if output is None or not select.select([output], [], [], self._limit_s)[0]:
            raise CheckError(f"ours took more than {self._limit_s} s")
        if line := output.readline():
            return dict(json.loads(line))
        raise CheckError(self._process.communicate()[1].strip())


class Llama:
    """`llama-bench`. Filling its context takes minutes, so each of its settings gets one turn."""

    def __init__(self, tools: Tools, model: Path, threads: int, context: int, tokens: int) -> None:
        self._tools, self._tokens = tools, tokens
        work = f"-t {threads} -d {context} -n {tokens} -p 0 -r {_REPETITIONS}"
        self._arguments = ("-m", model, *f"{work} -ngl 0 -dev none -o json".split())
        self._medians_us: dict[str, float] = {}
        self.commit = ""

    def take_turn(self, settings: str) -> None:
        """Fills the context, and times tokens from there on."""
        text = self._tools.output(self._tools.llama_bench, *self._arguments, *settings.split())
        result = json.loads(text)[0]
        self.commit = result["build_commit"]
        self._medians_us[settings] = statistics.median(result["samples_ns"]) / 1e3 / self._tokens

    def quickest(self) -> tuple[str, float]:
        """The settings that won, and their median in µs for a token."""
        return min(self._medians_us.items(), key=lambda it: it[1])
