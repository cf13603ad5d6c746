"""Images in a request: shrinking them to what providers accept, and going on without those that a model refuses."""

import io
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary

from nanochain._core.effects import StreamSteps, wait
from nanochain.errors import ContextOverflowError, ModelError, ToolsRefusedError
from nanochain.messages import Attachment, Reply, Request
from nanochain.models.providers import vendors

_LEFT_OUT = "[The attachment of this result was left out, as you cannot be shown it. Go on with the text.]"
_JPEG_QUALITY = 90

# By image and longest side: the smaller copy, or None if it needs none. A run sends the same image at every step.
_copies: WeakKeyDictionary[Attachment, dict[int, Attachment | None]] = WeakKeyDictionary()


def ask_with_attachments(
    ask: Callable[[Request], StreamSteps[str, Reply]], request: Request, text_only_models: set[str], shown: list[str]
) -> StreamSteps[str, Reply]:
    """Shrink images that are too large. If the model refuses what tools attached, ask again without it.

    Args:
        ask: Sends a request.
        request: One that has attachments. Those that the user gave are never left out.
        text_only_models: The models that have said that they read no images. This one may be added.
        shown: The text that `ask` has yielded so far, which a second reply would repeat.
    """
    plain = _without_optional_attachments(request)
    notice = f"{request.model} does not take images, so it went on without those that tools gave."
    reads_no_images = plain is not None and request.model in text_only_models
    if not reads_no_images:
        try:
            return (yield from _ask_fitted(ask, request))
        except (ContextOverflowError, ToolsRefusedError):
            raise
        except ModelError as error:
            # Servers refuse an image or a PDF in many words, and local ones even with a 500.
            reads_no_images = error.status not in (429, 502, 503) and vendors.NO_IMAGES.search(str(error)) is not None
            if shown or not (reads_no_images or error.status in (400, 404, 415, 422)):
                raise
            if plain is None:
                error.args = (f"{error} The request has attachments, so check that {request.model} takes their kind.",)
                raise
            if not reads_no_images:
                notice = f"{request.model} refused the images or PDFs of tools, and went on without them: {error}"
    reply = yield from _ask_fitted(ask, plain or request)
    if reads_no_images:
        text_only_models.add(request.model)
    return replace(reply, notices=(*reply.notices, notice))


def _ask_fitted(ask: Callable[[Request], StreamSteps[str, Reply]], request: Request) -> StreamSteps[str, Reply]:
    """Ask with a smaller copy of each image that is too large."""
    attachments = [attachment for message in request.messages for attachment in message.attachments]
    max_side = vendors.MAX_SIDE_AMONG_MANY if len(attachments) > vendors.MANY_IMAGES else vendors.MAX_IMAGE_SIDE
    fitting = yield from wait(lambda: {each: _fitting(each, max_side) for each in attachments})
    if list(fitting) == list(fitting.values()):
        return (yield from ask(request))
    messages = [replace(each, attachments=[fitting[one] for one in each.attachments]) for each in request.messages]
    reply = yield from ask(replace(request, messages=messages))
    return replace(reply, notices=(*reply.notices, "An image was shrunk to the size that models accept."))


def _fitting(attachment: Attachment, max_side: int) -> Attachment:
    if not attachment.is_image or not attachment.url.startswith("data:"):
        return attachment
    copies = _copies.setdefault(attachment, {})
    if max_side not in copies:
        copies[max_side] = _smaller_copy(attachment, max_side)
    return copies[max_side] or attachment


def _smaller_copy(attachment: Attachment, max_side: int) -> Attachment | None:
    """A copy within the limits. None if the image is within them, or cannot be read and is the server's to judge."""
    from PIL import Image, ImageOps

    is_acceptable = attachment.media_type in vendors.IMAGE_TYPES and len(attachment.url) <= vendors.MAX_IMAGE_BASE64
    try:
        with Image.open(io.BytesIO(attachment.data or b"")) as original:
            if is_acceptable and max(original.size) <= max_side:
                return None
            is_photo = original.format in ("JPEG", "MPO")
            upright = ImageOps.exif_transpose(original)  # The copy has no tag that says which way is up.
            if upright.mode.startswith("I;16"):  # Converting would clip a scan's 16-bit greys to white.
                upright = upright.convert("I").point(lambda grey: grey / 256)
            if upright.has_transparency_data:
                upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
            image = upright.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):  # Pillow raises each for a bad file.
        return None

    side = min(max(image.size), max_side)
    while True:
        image.thumbnail((side, side))
        output = io.BytesIO()
        if is_photo:
            image.save(output, "JPEG", quality=_JPEG_QUALITY)
        else:
            image.save(output, "PNG", compress_level=1)
        if output.tell() * 4 // 3 + 100 <= vendors.MAX_IMAGE_BASE64:
            return Attachment(output.getvalue(), detail=attachment.detail, offset=attachment.offset)
        if is_photo:
            side = side * 2 // 3
        is_photo = True  # What is too large as a PNG loses less as a JPEG than with fewer pixels.


def _without_optional_attachments(request: Request) -> Request | None:
    """The request with a note in place of what tools attached, or None if they attached nothing."""
    messages = []
    for message in request.messages:
        kept: tuple[Attachment, ...] = ()
        if message.role != "tool":
            kept = tuple(each for each in message.attachments if each not in request.optional_attachments)
        if len(kept) < len(message.attachments):
            message = replace(message, content=f"{message.content}\n{_LEFT_OUT}".lstrip(), attachments=kept)
        messages.append(message)
    if messages == list(request.messages):
        return None
    return replace(request, messages=messages)
