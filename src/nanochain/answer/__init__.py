"""`ask` and `extract`: documents in, answers with citations out."""

from nanochain.answer.asking import Answer, aask, ask, astream_ask, stream_ask
from nanochain.answer.evaluation import Evaluation, evaluate
from nanochain.answer.extraction import Row, Table, aextract, extract
from nanochain.answer.sources import index_folder

__all__ = [
    "Answer",
    "Evaluation",
    "Row",
    "Table",
    "aask",
    "aextract",
    "ask",
    "astream_ask",
    "evaluate",
    "extract",
    "index_folder",
    "stream_ask",
]
