"""Plays the browser's part in a transfer."""

from explorer.ui.widgets.file_transfer import CHUNK


def listen(widget):
    """The messages that the widget sends from now on."""
    sent = []
    widget.send = lambda content, buffers=None: sent.append((content, buffers))
    return sent


def tell(widget, content, *buffers):
    widget._handle_custom_msg(content, [memoryview(buffer) for buffer in buffers])


def upload(widget, name, content, size=None):
    sent = listen(widget)
    tell(widget, {"kind": "begin", "ticket": "t", "name": name, "size": size or len(content)})
    while (asked := sent.pop()[0])["kind"] == "next":
        assert asked["end"] - asked["offset"] <= CHUNK
        chunk = content[asked["offset"] : asked["end"]]
        tell(widget, {"kind": "chunk", "ticket": "t", "offset": asked["offset"]}, chunk)


def downloads(widget, sent):
    """Fetches each file that was offered."""
    offers, files = [content for content, _ in sent], {}
    sent.clear()
    for offer in offers:
        parts = []
        while not parts or parts[-1]:
            tell(widget, offer["ticket"])
            parts.append(b"".join(sent.pop()[1]))
        assert max(map(len, parts)) <= CHUNK
        files[offer["name"]] = b"".join(parts)
        assert len(files[offer["name"]]) == offer["size"]
    return files
