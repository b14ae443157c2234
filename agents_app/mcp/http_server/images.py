"""The images that an exposed tool returned, as MCP content blocks."""

import logging

from agents_app.cleaning import to_json
from agents_app.files import outputs, pictures, storage
from agents_app.models import Attachment, ToolCall

from .jsonrpc import Message

logger = logging.getLogger(__name__)

# As base64, this stays under the 1 MiB that the SDK's client accepts in one event.
MAX_IMAGE_BYTES = 750_000


def blocks_for(call: ToolCall) -> list[Message]:
    """One that does not fit, or cannot be read, is still in the result as a URL."""
    keys = [part["providerMetadata"]["agents"]["id"] for part in outputs.files_in(call.output)]
    if not keys:
        return []
    images = Attachment.objects.filter(
        pk__in=keys, conversation=call.run.conversation_id, media_type__startswith="image/"
    )
    blocks = []
    room = MAX_IMAGE_BYTES - 2 * len(to_json(call.output).encode())  # as text, and as structure
    for image in sorted(images, key=lambda image: keys.index(str(image.pk))):
        for url in _pictures_of(image):
            media_type, encoded = url.removeprefix("data:").split(";base64,")
            if (size := len(encoded) * 3 // 4) <= room:
                room -= size
                blocks.append({"type": "image", "data": encoded, "mimeType": media_type})
    return blocks


def _pictures_of(image: Attachment) -> list[str]:
    try:
        data = storage.read(image)
        return pictures.draw(image.filename, data).urls if data else []
    except Exception as error:  # Each storage has its own errors.
        logger.warning("Could not read the file of attachment %s. %r", image.id, error)
        return []
