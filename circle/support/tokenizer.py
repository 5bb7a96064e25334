"""Text to token ids and back, through the optional `tokenizers` package."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from circle.support import limits
from circle.support.errors import CircleError, StrPath, about
from circle.support.text import read_json, read_text, valid_unicode

_VOCABULARY_FILE = "tokenizer.json"
_SETTINGS_FILE = "tokenizer_config.json"
_TEMPLATE_FILE = "chat_template.jinja"
# How well-known vocabularies end a text or a turn, for those that come without settings.
_END_MARKS = (
    "</s>",
    "<eos>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<end_of_turn>",
    "<|end|>",
)
_UNFINISHED_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class Tokenizer:
    """A Hugging Face tokenizer, from a `tokenizer.json`, a folder that has one, or a model's name on the hub."""

    def __init__(self, source: StrPath) -> None:
        library = _optional("tokenizers")
        self._path = _vocabulary_path(os.fspath(source))
        description = _read_object(self._path) | {"padding": None, "truncation": None}
        with about(self._path), _as_error("not a tokenizer.json"):
            _require_small_ids(description)
            parsed = library.Tokenizer.from_str(json.dumps(description))
            # From release 1.0 on, a tokenizer encodes only once it is compiled.
            self._tokenizer = parsed.compile() if hasattr(parsed, "compile") else parsed
            added = description.get("added_tokens") or []
            self._marks = {token["content"]: int(token["id"]) for token in added if token.get("special")}

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with the marks that the tokenizer puts around one."""
        return self._encode(text, add_marks=True)

    def encode_chat(self, message: str) -> list[int]:
        """The ids of a user's message in the model's chat format, up to where the answer starts."""
        settings = self._settings()
        template = self._chat_template(settings)
        marks = {name: _mark(settings, name) or "" for name in ("bos_token", "eos_token")}
        # A template is a program from elsewhere, so it gets no access to Python.
        sandbox = _optional("jinja2.sandbox").ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        with about(self._path), _as_error("its chat template fails"):
            messages = [{"role": "user", "content": message}]
            text = sandbox.from_string(template).render(messages=messages, add_generation_prompt=True, **marks)
        return self._encode(text, add_marks=False)

    def decode(self, tokens: Sequence[int]) -> str:
        with about(self._path), _as_error("it cannot decode the tokens"):
            return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))

    def end_tokens(self) -> list[int]:
        """The ids with which a model ends its text."""
        marks = [*_END_MARKS, _mark(self._settings(), "eos_token")]
        return sorted({self._marks[mark] for mark in marks if mark in self._marks})

    def _encode(self, text: str, *, add_marks: bool) -> list[int]:
        with about(self._path), _as_error("it cannot encode the text"):
            return list(self._tokenizer.encode(valid_unicode(text), add_special_tokens=add_marks).ids)

    def _beside(self, name: str) -> str:
        return os.path.join(os.path.dirname(self._path), name)

    def _settings(self) -> dict[str, Any]:
        path = self._beside(_SETTINGS_FILE)
        return _read_object(path) if os.path.isfile(path) else {}

    def _chat_template(self, settings: dict[str, Any]) -> str:
        if os.path.isfile(self._beside(_TEMPLATE_FILE)):
            return read_text(self._beside(_TEMPLATE_FILE))
        template = settings.get("chat_template")
        if not isinstance(template, str):
            raise CircleError(f"{self._path}: no {_SETTINGS_FILE} or {_TEMPLATE_FILE} beside it has a chat template")
        return template


class TextStream:
    """The text that each further token adds. A character may take several tokens, and waits for the last."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        # Whether a word starts with a space can depend on what precedes it.
        self._tokens = list(prompt)
        self._shown = len(tokenizer.decode(prompt).rstrip(_UNFINISHED_CHARACTER))

    def add(self, token: int) -> str:
        self._tokens.append(token)
        return self._unshown(self._tokenizer.decode(self._tokens).rstrip(_UNFINISHED_CHARACTER))

    def finish(self) -> str:
        """Whatever was held back."""
        return self._unshown(self._tokenizer.decode(self._tokens))

    def _unshown(self, text: str) -> str:
        piece = text[self._shown :]
        self._shown += len(piece)
        return piece


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise CircleError(f"text needs '{package}': pip install 'circle-toolchain[tokenizers]'") from None


@contextmanager
def _as_error(what: str) -> Iterator[None]:
    """These packages raise errors of many kinds, and plain `Exception` too."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise CircleError(f"{what}: {reason}") from None


def _vocabulary_path(source: str) -> str:
    if os.path.isdir(source):
        return os.path.join(source, _VOCABULARY_FILE)
    is_path = os.path.exists(source) or source.endswith(".json") or source.startswith((".", "/", "~"))
    return source if is_path else _download(source)


def _download(name: str) -> str:
    hub = _optional("huggingface_hub")
    with about(name), _as_error("there is no such file, and the hub gives no such tokenizer"):
        path = hub.hf_hub_download(name, _VOCABULARY_FILE)
    for companion in (_SETTINGS_FILE, _TEMPLATE_FILE):
        with suppress(Exception):  # Not every model has them. They land beside the vocabulary.
            hub.hf_hub_download(name, companion)
    return str(path)


def _read_object(path: str) -> dict[str, Any]:
    content = read_json(path, limits.TEXT_BYTES)
    if not isinstance(content, dict):
        raise CircleError(f"{path}: not a tokenizer's file: it holds no JSON object")
    return content


def _require_small_ids(description: dict[str, Any]) -> None:
    vocabulary = description.get("model", {}).get("vocab")
    ids = list(vocabulary.values()) if isinstance(vocabulary, dict) else []
    ids += [token.get("id") for token in description.get("added_tokens") or []]
    for number in ids:
        if isinstance(number, int | float) and number >= limits.TOKEN_IDS:
            raise CircleError(f"it has the id {number:,}; ids must be below {limits.TOKEN_IDS:,}")


def _mark(settings: dict[str, Any], name: str) -> str | None:
    mark = settings.get(name)
    if isinstance(mark, dict):
        mark = mark.get("content")
    return mark if isinstance(mark, str) else None
