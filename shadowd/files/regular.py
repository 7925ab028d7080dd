from shadowd.files.reader import no_such_file, open_regular, read_up_to, require_writable

__all__ = ["no_such_file", "open_regular", "read_up_to", "require_writable"]
