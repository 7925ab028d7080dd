from shadowd.files.reader import open_folder, read_under

__all__ = ["open_folder", "read_under"]
