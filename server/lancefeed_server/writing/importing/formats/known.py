"""The formats by name. `storage/file_names.py` says which files are theirs."""

from lancefeed_server.writing.importing.formats.arrow import Arrow
from lancefeed_server.writing.importing.formats.format import Format
from lancefeed_server.writing.importing.formats.json_lines import JsonLines
from lancefeed_server.writing.importing.formats.lance_table import LanceTable
from lancefeed_server.writing.importing.formats.media import Images, Sounds, Videos
from lancefeed_server.writing.importing.formats.parquet import Parquet
from lancefeed_server.writing.importing.formats.plain_text import PlainText
from lancefeed_server.writing.importing.formats.separated import Separated
from lancefeed_server.writing.importing.formats.tfrecord import TfRecord
from lancefeed_server.writing.importing.formats.webdataset import WebDataset

FORMATS: dict[str, type[Format]] = {
    "parquet": Parquet,
    "arrow": Arrow,
    "jsonl": JsonLines,
    "csv": Separated,
    "text": PlainText,
    "lance": LanceTable,
    "tfrecord": TfRecord,
    "webdataset": WebDataset,
    "images": Images,
    "audio": Sounds,
    "video": Videos,
}
