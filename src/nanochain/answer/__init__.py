"""`ask`: a question and some documents in, an answer with citations out."""

from nanochain.answer.asking import aask, ask, astream_ask, stream_ask
from nanochain.answer.cache import index_folder
from nanochain.answer.evaluation import Evaluation, evaluate
from nanochain.answer.result import Answer

__all__ = ["Answer", "Evaluation", "aask", "ask", "astream_ask", "evaluate", "index_folder", "stream_ask"]
