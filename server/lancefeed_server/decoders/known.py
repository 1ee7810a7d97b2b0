"""The decoders by name. Each is loaded when it is asked for, since it needs an extra."""

import json

from lancefeed_core.media import AudioSettings, ImageSettings, VideoSettings
from lancefeed_core.query.transform import Transform
from lancefeed_server.functions import registry
from lancefeed_server.functions.calls import Call
from lancefeed_server.needs import needing

MODULES = {
    ImageSettings.name: "lancefeed_server.decoders.images",
    AudioSettings.name: "lancefeed_server.decoders.audio",
    VideoSettings.name: "lancefeed_server.decoders.video",
}


def call_of(clause: Transform) -> Call:
    """Builds the call of a decoder, or of a function that the operator has installed."""
    try:
        arguments = {**json.loads(clause.arguments or "{}")}
    except (TypeError, ValueError, RecursionError):
        raise ValueError("a transform's arguments are a JSON object") from None
    if clause.name not in MODULES:
        return Call(registry.find(clause.name, clause.version), arguments)
    module, purpose = MODULES[clause.name], f"{clause.name.partition('.')[2]}() on the worker"
    decoder = needing(module, module.rpartition(".")[2], purpose).decoder(arguments)
    decoder.registered.check_version(clause.version)
    decoder.settings  # noqa: B018 (it refuses wrong arguments)
    return decoder
