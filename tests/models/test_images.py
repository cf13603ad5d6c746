import io
import json
import random

import pytest
from PIL import Image

import nanochain as nc
from nanochain.testing import FakeModel
from tests.support.modes import solve
from tests.support.openai_server import call, error


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def sent(*attachments):
    """The images that a provider is given, and the reply."""
    model = FakeModel(["Seen."])
    reply = model.complete("?", attachments=attachments)
    return [Image.open(io.BytesIO(each.data)) for each in model.requests[0].messages[0].attachments], reply


def agent_that_looks(model, data=None):
    def look(page: int):
        return ["The page.", nc.Attachment(data or saved(Image.new("RGB", (9, 9))))]

    return nc.ReActAgent(tools=[look], model=model)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Image.new("RGB", (9000, 40), "red"),
        lambda: Image.frombytes("RGB", (1200, 1200), random.Random(0).randbytes(3 * 1200 * 1200)),
    ],
    ids=["pixels", "bytes"],
)
def test_a_tools_large_image_does_not_end_a_run_on_claude(server, model_for, make):
    server.reply(call("look", page=1), "Seen.")
    run = agent_that_looks(model_for("anthropic"), saved(make(), compress_level=0)).solve("?")
    assert (run.text, len(server.requests)) == ("Seen.", 2)
    assert '"type": "image"' in json.dumps(server.requests[1])
    assert "shrunk" in " ".join(run.notices)


def test_an_image_within_the_limits_is_sent_as_it_is_unless_it_is_one_of_many():
    wide = saved(Image.new("RGB", (3000, 30)))
    [alone], reply = sent(wide)
    assert (alone.size, reply.notices) == ((3000, 30), ())
    assert {image.size for image in sent(*[wide] * 21)[0]} == {(2000, 20)}


def test_a_shrunk_image_is_upright_and_what_was_transparent_is_white():
    turned = Image.Exif()
    turned[0x0112] = 6
    photo, drawing = sent(saved(Image.new("RGB", (9000, 90)), "JPEG", exif=turned), saved(Image.new("LA", (9000, 9))))[
        0
    ]
    assert (photo.size, drawing.getpixel((0, 0))) == ((80, 8000), (255, 255, 255))


def test_a_shrunk_scan_keeps_its_16_bit_greys():
    [scan], _ = sent(saved(Image.new("I;16", (9000, 9), 0x8000)))
    assert scan.getpixel((0, 0)) == (128, 128, 128)


def test_an_image_in_a_format_that_providers_refuse_is_converted():
    assert sent(nc.Attachment(saved(Image.new("1", (9, 9)), "TIFF"), "image/tiff"))[0][0].format == "PNG"


@pytest.mark.parametrize("mode", ["sync", "astream"])
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_model_that_reads_no_images_goes_on_without_those_of_its_tools(server, model_for, api, mode):
    server.reads_images = False
    server.reply(call("look", page=1), call("look", page=2), "From the text.")
    model = model_for(api)
    run = solve(mode, agent_that_looks(model), "?")
    assert (run.text, model.refuses_images, len(server.requests)) == ("From the text.", True, 4)
    assert "does not take images" in " ".join(run.notices)
    assert json.dumps(server.requests[-1]).count("was left out") == 2


def test_one_bad_image_does_not_end_a_run_or_all_use_of_images(server):
    server.reply(call("look", page=1), error(400, "You uploaded an unsupported image."), "From the text.")
    model = nc.ChatModel()
    assert "unsupported image" in " ".join(agent_that_looks(model).solve("?").notices)
    assert not model.refuses_images


def test_the_users_own_image_is_never_left_out(server):
    server.reads_images = False
    with pytest.raises(nc.ModelError, match="has attachments"):
        nc.ChatModel().complete("?", attachments=[b"GIF89a"])
    assert len(server.requests) == 1
