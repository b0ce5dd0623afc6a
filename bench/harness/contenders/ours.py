"""deltastep, through its public API: one `DeltaStep` for each layer, enqueued on torch's stream.

There are no settings to search. A column is one build of the shim with one kernel image, so that
the image that a Jetson Orin runs is timed even where the card could run a newer one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from harness.delta import Problem, Shape, Subject
from harness.errors import CheckError, SetupError
from harness.search import Axes, Replay, Settings, Variant
from harness.shim import Device, Layer, Shim, Token, host_weights
from harness.timing import current_stream

STATE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Column:
    """One build with one kernel image."""

    name: str
    library: Path
    device: Device


def open_devices(libraries: list[Path], max_architecture: int) -> list[Column]:
    """A column for each library, whose kernels are not loaded yet."""
    if not libraries:
        raise SetupError("ours needs --library; bench/run builds one and passes it")
    found = []
    for number, library in enumerate(libraries, 1):
        with _starting(library):
            device = Device(Shim(library), max_architecture, current_stream())
        found.append(Column("ours" if len(libraries) == 1 else f"ours#{number}", library, device))
    return found


def columns(libraries: list[Path], max_architectures: list[int]) -> list[Column]:
    """A column for each distinct image of the step that each library picks under these limits."""
    shape = Shape("kda", 1, 1)
    weights = host_weights(Problem(shape, 1, "cpu"))[0]
    found: dict[str, Column] = {}
    for limit in max_architectures:
        for column in open_devices(libraries, limit):
            with _starting(column.library), Layer(column.device, shape, weights) as layer:
                name = f"{column.name} sm_{layer.architecture()}"
            found.setdefault(name, replace(column, name=name))
    return list(found.values())


@contextmanager
def _starting(library: Path) -> Iterator[None]:
    try:
        yield
    except CheckError as error:
        raise SetupError(f"{library} cannot start: {error}") from None


class Ours:
    """Any shape, on the whole card or on a few SMs."""

    def __init__(self, layers: list[Layer], problem: Problem, sm_limit: int | None) -> None:
        self._layers, self._problem, self._sm_limit = layers, problem, sm_limit

    def axes(self) -> Axes:
        """None: a user gets what the library chooses."""
        return {}

    def variant(self, settings: Settings) -> Variant:
        """The step, under this contender's SM limit."""
        for layer in self._layers:
            layer.set_sm_limit(self._sm_limit)
        stream = current_stream()
        tokens = [Token.of(self._problem, index) for index in range(len(self._layers))]
        return Variant(
            lambda index: self._layers[index].enqueue(stream, tokens[index]), self._check
        )

    def _check(self, replay: Replay) -> dict[str, float]:
        sms_used = self._layers[0].sms_used(Token.of(self._problem, 0, on_host=True))
        if self._sm_limit not in (None, sms_used):
            raise CheckError(f"the step ran on {sms_used} SMs, not on {self._sm_limit}")
        subject = Subject(
            self._reset, lambda layer, row: self._layers[layer].state(row), STATE_TOLERANCE
        )
        return {"sms_used": sms_used, **self._problem.check(subject, replay)}

    def _reset(self) -> None:
        for layer in self._layers:
            layer.reset()
