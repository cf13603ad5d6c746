import pytest

import nanochain as nc
from tests.answer.samples import COMPANIES, report


@pytest.fixture(scope="module")
def reports():
    return nc.vectorIndex([report(f"{company.upper()}_2024.pdf", company) for company in COMPANIES])


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "notes"
    folder.mkdir()
    (folder / "returns.txt").write_text("Returns\n\nYou may return any bicycle within 30 days. Keep the box.")
    (folder / "kestrel.txt").write_text("The frame is steel. It weighs 11 kg.")
    return folder
