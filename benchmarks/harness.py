"""What the search benchmarks share: their arguments, runs in a new process, and LangChain's side. Needs Linux."""

import argparse
import os
import subprocess
from pathlib import Path

QUIET = {"ORT_DISABLE_TELEMETRY": "1", "ANONYMIZED_TELEMETRY": "False", "LANGSMITH_TRACING": "false"}


def chroma_default_embeddings(model):
    """Chroma's default embedder, given the model's files so that it downloads nothing."""
    from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2
    from langchain_core.embeddings import Embeddings

    class Local(ONNXMiniLM_L6_V2):
        DOWNLOAD_PATH = Path(model).parent
        EXTRACTED_FOLDER_NAME = Path(model).name

        def _download_model_if_not_exists(self):
            pass

    embed = Local()

    class Default(Embeddings):
        def embed_documents(self, texts):
            return [vector.tolist() for vector in embed(texts)]

        def embed_query(self, text):
            return self.embed_documents([text])[0]

    return Default()


def unpadded_embeddings(model):
    """The same fp32 model, in batches of like length so that next to nothing is padded."""
    import numpy as np
    import onnxruntime
    from langchain_core.embeddings import Embeddings
    from tokenizers import Tokenizer

    session = onnxruntime.InferenceSession(f"{model}/model.onnx", providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    tokenizer.enable_truncation(256)

    class Unpadded(Embeddings):
        def embed_documents(self, texts):
            tokenizer.no_padding()
            order = np.argsort([len(encoding) for encoding in tokenizer.encode_batch(texts)])
            tokenizer.enable_padding()
            vectors = np.zeros((len(texts), 384))
            for rows in np.array_split(order, len(texts) // 8 + 1):
                encodings = tokenizer.encode_batch([texts[row] for row in rows])
                ids = np.array([encoding.ids for encoding in encodings])
                mask = np.array([encoding.attention_mask for encoding in encodings])
                feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
                vectors[rows] = (session.run(None, feed)[0] * mask[..., None]).sum(axis=1)
            return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).tolist()

        def embed_query(self, text):
            return self.embed_documents([text])[0]

    return Unpadded()


def langchain_index(documents, embeddings, store=None):
    from langchain_chroma import Chroma
    from langchain_text_splitters import RecursiveCharacterTextSplitter

    splitter = RecursiveCharacterTextSplitter(chunk_size=1000, chunk_overlap=200, add_start_index=True)
    return Chroma.from_documents(splitter.split_documents(documents), embeddings, persist_directory=store)


def peer_model(scratch):
    """A folder with MiniLM's fp32 weights and tokenizer."""
    from huggingface_hub import hf_hub_download

    from nanochain.models.local_embedder import DEFAULT_NAME, DEFAULT_REVISION

    folder = Path(scratch, "model")
    folder.mkdir()
    for file in ("onnx/model.onnx", "tokenizer.json"):
        cached = hf_hub_download(DEFAULT_NAME, file, revision=DEFAULT_REVISION)
        (folder / Path(file).name).symlink_to(Path(cached).resolve())
    return folder


def peak_megabytes():
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def run(python, script, *arguments):
    """The last line that the script prints in a new process."""
    command = [python, "-W", "ignore", script, "--child", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | QUIET, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.splitlines()[-1]


def arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers")
    return parser.parse_args()
