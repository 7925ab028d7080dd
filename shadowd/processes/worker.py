"""A worker process: runs the pickled calls that arrive on standard input, one at a time."""

import gc
import os
import pickle
import struct
import sys

from shadowd.processes.platform import hide_memory, set_title

FRAME = struct.Struct("Q")
ALLOCATIONS_PER_COLLECTION = 50_000  # Parsing makes millions of objects, and hardly a cycle.


def main() -> None:
    set_title("shadowd-worker")
    hide_memory()  # A call may carry the credential that it is to redact.
    os.nice(int(sys.argv[1]))
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    calls, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    for output in (1, 2):  # Nobody reads these, and a library's chatter must not fill a pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), output)
    while header := calls.read(FRAME.size):
        reply = _answer(calls.read(*FRAME.unpack(header)))
        replies.write(FRAME.pack(len(reply)) + reply)
        replies.flush()


def _answer(call: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(call)
        return pickle.dumps((function(*arguments), None))
    except Exception as error:
        import traceback  # Not at the top: it would slow every start.

        error.add_note(traceback.format_exc())
        return pickle.dumps((None, error))


if __name__ == "__main__":
    main()
