"""File operations that the main process performs for all processes."""

from collections.abc import Callable
from typing import TypeVar

from accelerate.utils import broadcast_object_list

from bertre.runtime.processes import get_process_state
from bertre.utils.errors import BertreError

Result = TypeVar("Result")


def run_on_main_process(function: Callable[[], Result]) -> Result:
    """Call `function` once all processes have arrived. Each process gets its result, or raises if it failed."""
    state = get_process_state()
    state.wait_for_everyone()
    if not state.is_main_process:
        result, message = broadcast_object_list([None, None])
        if message is not None:
            raise BertreError(message)
        return result
    try:
        result = function()
    except Exception as error:
        broadcast_object_list([None, str(error)])
        raise
    broadcast_object_list([result, None])
    return result
