"""What we know of the calls that scikit-learn gives to joblib."""

import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from shoal._imported import is_a
from shoal.pipeline.errors import Failure, describe
from shoal.pipeline.serialize.exceptions import summary

#: Parameters that only say where a call stands in its loop, or what it prints.
_INCIDENTAL = {"caller", "callback_ctx", "candidate_progress", "split_progress", "verbose"}
_INCIDENTAL |= {"tree_idx", "n_trees", "total_n_estimators", "message"}

_signature = functools.lru_cache(64)(inspect.signature)


class FailedFit(Exception):
    """Carries the result that a search gives a fit which raised, so that it is not saved."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return (self.result["fit_error"] or "its scorer raised").strip().rpartition("\n")[2]


def raise_if_failed(result: dict[str, Any], error_score: Any) -> None:
    """A scorer's error leaves no trace but `error_score` itself, in its score's place."""
    groups = result["test_scores"], result.get("train_scores")
    scores = [x for group in groups for x in (group.values() if type(group) is dict else [group])]
    if result["fit_error"] or any(score is error_score for score in scores if score is not None):
        raise FailedFit(result)


def is_fit(function: Any) -> bool:
    return _is_its_own(function) and function.__name__ == "_fit_and_score"


def _is_its_own(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("sklearn.")


def without_callbacks(function: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Spare a fit its whole search and a tree of all the fits, unless callbacks use them."""
    if not is_fit(function) or "caller" not in kwargs or _callbacks_of(kwargs):
        return kwargs
    settings = _settings_in([*args[:1], *(kwargs["parameters"] or {}).values()])
    if any(hasattr(value, "_skl_callbacks") for _, value in settings):
        return kwargs
    return kwargs | {"caller": None, "callback_ctx": None}


def _settings_in(values: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Yield the estimators among some values, and all their parameters, by name."""
    for value in values:
        if is_a(value, "sklearn.base", "BaseEstimator"):
            yield "", value
            yield from value.get_params().items()


def _as_it_counts(value: Any) -> Any:
    """Stacking gives its splitter a new generator, also one that never draws from it."""
    is_splitter = is_a(value, "sklearn.model_selection", "BaseCrossValidator")
    if is_splitter and getattr(value, "shuffle", True) is False:
        return type(value), vars(value) | {"random_state": None}
    return value


def _callbacks_of(arguments: dict[str, Any]) -> list[Any]:
    return list(getattr(arguments.get("callback_ctx"), "_callbacks", ()))


class LibraryCall:
    """A call that was made with scikit-learn's `delayed`, whose function may be anyone's."""

    def __init__(self, wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._wrapper, self._is_fit = wrapper, is_fit(wrapper)
        self._is_its_own = _is_its_own(wrapper) and inspect.isfunction(wrapper.function)
        self._arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        if self._is_its_own:
            self._arguments = _signature(wrapper.function).bind(*args, **kwargs).arguments

    @classmethod
    def of(cls, function: Any, args: Any, kwargs: dict[str, Any]) -> "LibraryCall | None":
        is_wrapped = is_a(function, "sklearn.utils.parallel", "_FuncWrapper")
        return cls(function, args, kwargs) if is_wrapped else None

    def identity(self) -> list[Any]:
        """Of the warning filters, which each import may add to, only errors change a result."""
        wrapper, left_out = self._wrapper, _INCIDENTAL if self._is_its_own else ()
        errors = [x for x in getattr(wrapper, "warning_filters", ()) if x[0] == "error"]
        callbacks = _callbacks_of(self._arguments) if self._is_fit else []
        callbacks = [x for x in callbacks if not is_a(x, "sklearn.callback", "ProgressBar")]
        counted = (x for pair in self._arguments.items() if pair[0] not in left_out for x in pair)
        return [
            wrapper.function,
            getattr(wrapper, "config", {}),
            errors,
            callbacks,
            *map(_as_it_counts, counted),
        ]

    @property
    def is_seeded(self) -> bool:
        """By scikit-learn's rules, it then gives the same result each time."""
        given = self._arguments | (self._arguments.get("parameters") or {})
        settings = [*given.items(), *_settings_in(given.values())]
        seeds = (value for name, value in settings if "random_state" in str(name))
        return self._is_its_own and all(seed is not None for seed in seeds)

    @property
    def loop_length(self) -> int | None:
        """How many calls its loop has, if it says."""
        arguments = self._arguments if self._is_its_own else {}
        if arguments.get("candidate_progress") and arguments.get("split_progress"):
            return int(arguments["candidate_progress"][1] * arguments["split_progress"][1])
        return arguments.get("n_trees")

    def label(self, number: int) -> str | None:
        """Describe a fit, which is the call of this number in its loop."""
        if not self._is_fit:
            return None
        arguments = self._arguments
        place = f"fit {number + 1}"
        if progress := arguments.get("split_progress"):
            place = f"fold {progress[0] + 1} of {progress[1]}"
        elif "return_estimator" in arguments:  # `cross_validate` has a call for each fold.
            place = f"fold {number + 1}"
        parameters = (arguments["parameters"] or {}).items()
        point = ", ".join(f"{name}={describe(value)}" for name, value in parameters)
        estimator = type(arguments["estimator"]).__name__ + f" with {point}" * bool(point)
        return f"{place}, {estimator}"

    def result_of(self, failure: Failure) -> Any:
        """Return what a search takes for a failed fit, or None if its loop has no place for one."""
        arguments, error = self._arguments, summary(failure.error)
        if not self._is_fit or (score := arguments["error_score"]) == "raise":
            return None
        names = getattr(arguments["scorer"], "_scorers", None)
        scores = score if names is None else dict.fromkeys(names, score)
        result = {"fit_error": f"{error}\n", "fit_time": 0.0, "score_time": 0.0}
        result |= {"test_scores": scores, "n_test_samples": len(arguments["test"])}
        result |= {"train_scores": scores} if arguments.get("return_train_score") else {}
        return result | ({"estimator": None} if arguments.get("return_estimator") else {})
