"""`ask`: a question and some documents in, an answer with citations out."""

from nanochain.answer.asking import Answer, ask
from nanochain.answer.cache import index_folder

__all__ = ["Answer", "ask", "index_folder"]
