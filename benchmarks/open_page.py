"""Stands for a browser with all of a dashboard in sight: `python -m benchmarks.open_page URL`.

It prints a line once it has had every panel, and one for each frame with news after that.
"""

import sys

import msgspec
from websockets.sync.client import connect

if __name__ == "__main__":
    frames = msgspec.json.Decoder(list[tuple[str, msgspec.Raw]])
    with connect(f"ws{sys.argv[1].removeprefix('http')}frames", max_size=None, proxy=None) as page:
        page.send('["index"]')
        [(_, index)] = msgspec.json.decode(page.recv())
        views = [f"{'chart' if e['hasChart'] else 'table'}:{e['name']}" for e in index["views"]]
        wanted = ["graph", "rejected", "errors", *views, *["map"] * index["hasMap"]]
        missing, has_regions = set(wanted), not index["hasMap"]
        while True:
            page.send(msgspec.json.encode(["index", *wanted]), text=True)
            news = frames.decode(page.recv())
            missing -= {name for name, _ in news}
            has_regions |= any(bytes(state).startswith(b'{"kind":"outline"') for _, state in news)
            if news and has_regions and not missing:
                print(flush=True)
