"""`compile`: a function that is recorded once for each kind of arguments, and replayed after that."""

import functools
import operator
import os
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

from ._axes import axis_of
from ._creation import as_array, as_device
from ._dtypes import DeviceLike
from ._native import Array, Extent, RecordingError, Replay, flatten, is_recording, rebuild

__all__ = ["Axis", "Compiled", "compile"]

P = ParamSpec("P")
R = TypeVar("R")

#: How many recordings a function keeps. Each holds memory for its intermediates.
_MOST_RECORDINGS = 64


class Axis:
    """A free axis, whose extent is from `least` to `most`. Axes that must be equal share one.

    A compiled function takes memory for `most`, and time for the extent of each call.
    """

    __module__ = "ndkeel"

    def __init__(self, most: int, *, least: int = 1) -> None:
        if not 0 <= least <= most:
            raise ValueError(f"an axis cannot be from {least} to {most}")
        self.least, self.most = least, most

    def __repr__(self) -> str:
        return f"Axis({self.most}, least={self.least})"


FreeAxes = Mapping[str, Mapping[int, Axis]]


class _Call(NamedTuple):
    """One call's arguments, and how to make the call again with others."""

    arrays: list[Array]
    key: tuple[Any, ...]
    #: The shapes of the last arrays, which have free axes.
    free: list[list[int | Axis]]
    function: Callable[[list[Array]], Any]


class _Recorded(NamedTuple):
    replay: Replay
    #: Gives the replay's arrays the form of the function's results.
    build: Callable[[list[Array]], Any]


def _builder(results: Any, count: int) -> Callable[[list[Array]], Any]:
    """It keeps none of the arrays: the class `Array` marks their places."""
    form = rebuild(results, [Array] * count)
    if form is Array:
        return operator.itemgetter(0)
    if type(form) in (list, tuple) and all(it is Array for it in form):
        return type(form)
    return functools.partial(rebuild, form)


class Compiled(Generic[P, R]):
    """What `ndkeel.compile` returns. Calls from several threads take turns."""

    __module__ = "ndkeel"

    def __init__(self, function: Callable[P, R], free: FreeAxes, device: DeviceLike | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._free, self._device = function, free, device
        self._recorded: dict[Any, _Recorded] = {}
        self._lock = threading.RLock()
        #: How often the function has been recorded.
        self.recordings = 0
        if free:
            import inspect  # It is slow to import, and few need it.

            self._signature = inspect.signature(function)
            for name, axes in free.items():
                if name not in self._signature.parameters:
                    raise TypeError(f"free: the function has no parameter {name!r}")
                if not (isinstance(axes, Mapping) and all(isinstance(it, Axis) for it in axes.values())):
                    raise TypeError(
                        f"free: {name} needs a dict such as {{0: ndkeel.Axis(512)}}, not {axes!r}"
                    )
        _ALL.add(self)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if is_recording():
            return self._function(*args, **kwargs)
        call = self._call(args, kwargs)
        with self._lock:
            replay, build = self._find(call)
            return build(replay.run(call.arrays))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        """Like a function, it is pickled by its name."""
        return self.__qualname__  # type: ignore[attr-defined]

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """The jobs that a call with these arguments would launch, with their kernels and fusions."""
        with self._lock:
            return self._find(self._call(args, kwargs)).replay.explain()

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        if self._free:
            return self._free_call(args, kwargs)

        def function(arrays: list[Array]) -> R:
            own_args, own_kwargs = rebuild((args, kwargs), arrays)
            return self._function(*own_args, **own_kwargs)

        arrays, key = flatten((args, kwargs))
        return _Call(arrays, key, [], function)

    def _free_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = {name: as_array(bound.arguments.pop(name)) for name in self._free}
        extents: dict[Axis, int] = {}
        shapes: list[list[int | Axis]] = []
        for name, x in given.items():
            shapes.append(list(x.shape))
            for place, axis in self._free[name].items():
                extent = x.shape[axis_of(place, x.ndim)]
                if not axis.least <= extent <= axis.most:
                    raise ValueError(f"axis {place} of {name} has the extent {extent}, outside its {axis}")
                if extents.setdefault(axis, extent) != extent:
                    raise ValueError(
                        f"axis {place} of {name} has {extent}, and its Axis elsewhere {extents[axis]}"
                    )
                shapes[-1][place] = axis
        rest = dict(bound.arguments)

        def function(arrays: list[Array]) -> R:
            bound.arguments.update(rebuild(rest, arrays))
            bound.arguments.update(zip(given, arrays[-len(given) :]))
            return self._function(*bound.args, **bound.kwargs)

        arrays, key = flatten(rest)
        kinds = ((x.dtype, x.device, *shape) for x, shape in zip(given.values(), shapes))
        return _Call([*arrays, *given.values()], (key, *kinds), shapes, function)

    def _find(self, call: _Call) -> _Recorded:
        try:
            found = self._recorded.get(call.key)
        except TypeError as error:
            kinds = "arrays, tuples, lists and dicts of them, and values that can be hashed"
            raise TypeError(f"a compiled function takes {kinds}: {error}") from None
        found = found or self._record(call, call.key, set())
        # An argument that is written under another name too, as by an optimiser, is recorded as itself.
        if found.replay.has_effects and (pinned := found.replay.entangled(call.arrays)):
            key = (call.key, *pinned)
            found = self._recorded.get(key) or self._record(call, key, {it[0] for it in pinned})
        return found

    def _record(self, call: _Call, key: Any, pinned: set[int]) -> _Recorded:
        builders = []

        def trace(stand_ins: tuple[Array, ...]) -> list[Array]:
            results = call.function(list(stand_ins))
            arrays, others = flatten(results)
            if any(isinstance(it, Extent) for it in others):
                raise RecordingError("a compiled function cannot return a free extent; return asarray of it")
            builders.append(_builder(results, len(arrays)))
            return arrays

        extents = {
            it: Extent(it.least, it.most) for shape in call.free for it in shape if isinstance(it, Axis)
        }
        shapes = ([extents[it] if isinstance(it, Axis) else it for it in shape] for shape in call.free)
        free = dict(enumerate(shapes, len(call.arrays) - len(call.free)))
        device = as_device(self._device or next((x.device for x in call.arrays), None))
        try:
            recorded = _Recorded(Replay(device, trace, call.arrays, free, pinned), builders[0])
        except RecordingError as error:
            if "another runtime" in str(error):
                error.add_note(f"The function runs on {device}. compile(device=...) names another.")
            raise
        self.recordings += 1
        if len(self._recorded) == _MOST_RECORDINGS:
            del self._recorded[next(iter(self._recorded))]
            message = "is recorded again and again; pass numbers that change as arrays, and make axes that change free"
            warnings.warn(f"{self._function!r} {message}", RuntimeWarning, stacklevel=4)
        self._recorded[key] = recorded
        return recorded

    def _recover(self) -> None:
        """In a forked child, forgets a call that another thread of the parent was in."""
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock, self._recorded = threading.RLock(), {}


_ALL: weakref.WeakSet[Compiled[Any, Any]] = weakref.WeakSet()


def _recover_all() -> None:
    for compiled in _ALL:
        compiled._recover()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recover_all)


@overload
def compile(
    function: Callable[P, R], /, *, free: FreeAxes | None = None, device: DeviceLike | None = None
) -> Compiled[P, R]: ...
@overload
def compile(
    *, free: FreeAxes | None = None, device: DeviceLike | None = None
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def compile(
    function: Any = None, /, *, free: FreeAxes | None = None, device: DeviceLike | None = None
) -> Any:
    """Decorates a function, so that its ops are recorded, fused and then launched as one at each call.

    It is recorded again only for other dtypes, shapes or strides of its arrays, or other values of its
    other arguments. Arrays that it reaches by itself are read and written at each call. Its Python code
    runs only while it is recorded, and so cannot read a value.

    `free` names axes whose extents may change without a new recording: `{"x": {0: Axis(512)}}`.
    `device` is where it runs, by default that of its first array.
    """
    if function is None:
        return functools.partial(compile, free=free, device=device)
    if not callable(function):
        raise TypeError(f"compile takes a function, not {type(function).__name__}")
    return Compiled(function, free or {}, device)
