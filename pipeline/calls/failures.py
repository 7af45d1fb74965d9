"""A failed call's exception, as callers of joblib and of an Executor expect it."""

import multiprocessing
from concurrent.futures.process import BrokenProcessPool

from shoal.pipeline.errors import CrashError, Failure, ItemError, item_error, place_of


class CallTimeout(TimeoutError, multiprocessing.TimeoutError):
    """Also the error that joblib's users catch."""


class CallCrash(CrashError, BrokenProcessPool):
    """Also the error that users of process pools catch, although ours is not broken."""


def raised_by(error: ItemError) -> BaseException:
    """Return what the call raised, with a note that names the call.

    If its process was ended, the message itself does.
    """
    original = error.failure.error
    is_overdue = type(original) is TimeoutError and "after the timeout" in str(original)
    if is_overdue or type(original) is CrashError:
        ending = (CallTimeout if is_overdue else CallCrash)(str(error))
        ending.__cause__, ending.__notes__ = original.__cause__, getattr(error, "__notes__", [])
        return ending
    if str(error) not in getattr(original, "__notes__", []):
        original.add_note(str(error))
    return original


def error_of(failure: Failure) -> BaseException:
    return raised_by(item_error(place_of(failure, "call"), [failure]))
