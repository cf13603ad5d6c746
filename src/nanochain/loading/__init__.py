"""Files and folders to Documents: walking a folder, worker processes, OCR, and the original of an indexed file."""
