"""Replacements for the internal classes and functions that released pickles name.

Attribute names in this package's records are those of the releases, and must not be renamed.
"""

from collections import namedtuple
from functools import cache
from typing import TYPE_CHECKING, Any

from dask_dbscan._persistence.migrations.task_functions import TASK_FUNCTIONS

_TUPLE_FIELDS = {
    "State": "overall clusters",
    "Batch": "overall clusters present",
    "Transition": "state allowed action reward next_state next_allowed done",
    "Fingerprint": "n_rows first_row all_rows",
}


class Record:
    """The attributes of an instance of a released class. Its type has that class's name."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


@cache
def get_replacement(name: str) -> object:
    """Return the task function, named tuple type or `Record` subclass for a released name."""
    if name in TASK_FUNCTIONS:
        return TASK_FUNCTIONS[name]
    if name in _TUPLE_FIELDS:
        return namedtuple(name, _TUPLE_FIELDS[name])
    return type(name, (Record,), {})
