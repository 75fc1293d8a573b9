"""The one way to the user's files: every command and writer goes through here. See docs/reference/files.md."""

from mottle.files.folders import check_beside, replacing_folder
from mottle.files.marks import MARK, is_own_output, is_run, is_training_folder, picture_mark
from mottle.files.outputs import check_output, check_outputs
from mottle.files.paths import cache_folder, user_path
from mottle.files.protection import Protection, owning
from mottle.files.records import recorded_files, remove_recorded, write_record_of
from mottle.files.write_behind import durable
from mottle.files.writing import remove_leftovers, replacing, staged, write_bytes, write_json

__all__ = [
    "MARK",
    "Protection",
    "cache_folder",
    "check_beside",
    "check_output",
    "check_outputs",
    "durable",
    "is_own_output",
    "is_run",
    "is_training_folder",
    "owning",
    "picture_mark",
    "recorded_files",
    "remove_leftovers",
    "remove_recorded",
    "replacing",
    "replacing_folder",
    "staged",
    "user_path",
    "write_bytes",
    "write_json",
    "write_record_of",
]
