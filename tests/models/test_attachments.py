import base64
import json

import pytest

import nanochain as nc
from nanochain.testing import FakeModel
from tests.support.modes import complete

PNG = b"\x89PNG\r\n\x1a\n receipt"
PDF = b"%PDF-1.7 invoice"
PNG_64, PDF_64 = (base64.b64encode(data).decode() for data in (PNG, PDF))
PNG_URL = f"data:image/png;base64,{PNG_64}"
PDF_URL = f"data:application/pdf;base64,{PDF_64}"
LINK = "https://example.com/photo"
PARTS = {
    "chat": [
        {"type": "text", "text": "Total?"},
        {"type": "image_url", "image_url": {"url": PNG_URL}},
        {"type": "file", "file": {"filename": "bill.pdf", "file_data": PDF_URL}},
        {"type": "image_url", "image_url": {"url": LINK}},
    ],
    "responses": [
        {"type": "input_text", "text": "Total?"},
        {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
        {"type": "input_file", "filename": "bill.pdf", "file_data": PDF_URL},
        {"type": "input_image", "image_url": LINK, "detail": "auto"},
    ],
    "anthropic": [
        {"type": "text", "text": "Total?"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_64}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": PDF_64},
            "title": "bill.pdf",
        },
        {"type": "image", "source": {"type": "url", "url": LINK}},
    ],
}


def messages_in(body):
    return body.get("messages") or body["input"]


@pytest.mark.parametrize("api", PARTS)
@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_bytes_a_path_and_a_url_reach_each_api(server, model_for, tmp_path, api, mode):
    (tmp_path / "bill.pdf").write_bytes(PDF)
    server.reply("12.")
    complete(mode, model_for(api), "Total?", attachments=[PNG, tmp_path / "bill.pdf", LINK])
    assert messages_in(server.requests[0])[0]["content"] == PARTS[api]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_openai_content_parts_keep_their_order(server, model_for, api):
    server.reply("12.")
    text, image, file, _ = PARTS[api]
    content = [image, text, file, {**text, "text": "And this?"}]
    model_for(api).complete([{"role": "user", "content": content}])
    assert messages_in(server.requests[0])[0]["content"] == content


@pytest.mark.parametrize("api", PARTS)
def test_a_tool_result_carries_an_image_even_after_being_saved(server, model_for, api):
    server.reply("A cat.")
    asked = nc.Message("assistant", "", [nc.ToolCall("a", "look"), nc.ToolCall("b", "look")])
    results = [
        nc.Message("tool", "", tool_call_id="a", attachments=[PNG]),
        nc.Message("tool", "None.", tool_call_id="b"),
    ]
    saved = json.loads(json.dumps([message.to_dict() for message in [nc.Message("user", "?"), asked, *results]]))
    model_for(api).complete(saved)
    assert json.dumps(server.requests[0]).count(PNG_64) == 1


def test_the_cache_tells_attachments_apart(tmp_path):
    model = FakeModel(["Image.", "PDF."], cache=tmp_path)
    assert [model.complete("?", attachments=[data]).text for data in (PNG, PDF, PNG)] == ["Image.", "PDF.", "Image."]


@pytest.mark.parametrize(
    ("prompt", "attachments", "message"),
    [
        ("?", [b"plain words"], "not a PDF or"),
        ("?", ["missing.png"], "Cannot read"),
        ("?", PNG, "takes a list"),
        ([{"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]}], [], "input_audio"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": __file__}}]}], [], "URL"),
        ([{"role": "system", "content": PARTS["chat"]}], [], "user message"),
    ],
)
def test_what_cannot_be_sent_is_refused_and_never_dropped(prompt, attachments, message):
    with pytest.raises(nc.InputError, match=message):
        FakeModel().complete(prompt, attachments=attachments)


def test_a_data_url_with_a_wrong_label_gets_the_type_of_its_bytes():
    assert nc.Attachment(f"data:image/jpeg;base64,{PNG_64}").media_type == "image/png"
