"""`ask` and `extract`: documents in, answers with citations out."""

from nanochain.answer.asking import Answer, aask, ask, astream_ask, stream_ask
from nanochain.answer.evaluation import Evaluation, evaluate
from nanochain.answer.extraction import Row, Table, aextract, extract
from nanochain.answer.sources import index_folder

__all__ = ["Answer", "aask", "ask", "astream_ask", "index_folder", "stream_ask"]
__all__ += ["Evaluation", "Row", "Table", "aextract", "evaluate", "extract"]
