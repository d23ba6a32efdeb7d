"""Extends the stand-in Hub with what the real `datasets` library asks of a data set."""

import re
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote

from tests.support.hub import Refusal, _Handler, stand_in_hub


@contextmanager
def dataset_hub(monkeypatch, folder):
    """A running Hub that `datasets` uses, with an empty cache. It asks no other host."""
    from datasets import config
    from huggingface_hub import HfFileSystem

    with stand_in_hub(monkeypatch, folder) as hub:
        hub.RequestHandlerClass = _DatasetHandler
        patches = {
            "HF_ENDPOINT": hub.url,
            "HUB_DATASETS_URL": hub.url + "/datasets/{repo_id}/resolve/{revision}/{path}",
            "HF_DATASETS_CACHE": folder / "datasets-cache",
            "DOWNLOADED_DATASETS_PATH": folder / "downloads",
            "HF_HUB_OFFLINE": False,
            "HF_UPDATE_DOWNLOAD_COUNTS": False,
            "USE_PARQUET_EXPORT": False,
        }
        for name, value in patches.items():
            monkeypatch.setattr(config, name, value)
        HfFileSystem.clear_instance_cache()
        yield hub


class _DatasetHandler(_Handler):
    def _route(self, path):
        parts = re.fullmatch(r"/api/(datasets/[^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?", path)
        if not parts:
            return super()._route(path)
        repo_id, kind, revision, folder = (unquote(part or "") for part in parts.groups())
        if kind in ("", "revision"):
            return self._info(repo_id, revision or "main")
        files = self._tree(repo_id, revision)
        folders = {file["path"].rpartition("/")[0] for file in files} - {""}
        entries = files + [{"type": "directory", "path": name, "oid": "0"} for name in folders]
        if kind == "paths-info":
            return [e for e in entries if e["path"] in parse_qs(self.body.decode())["paths"]]
        if folder and folder not in folders:
            raise Refusal(404, "EntryNotFound")
        if self.query.get("recursive", [""])[0].lower() == "true":
            return [e for e in entries if e["path"].startswith(f"{folder}/".lstrip("/"))]
        return [e for e in entries if e["path"].rpartition("/")[0] == folder]
