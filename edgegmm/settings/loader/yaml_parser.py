"""Parses YAML into dicts, lists and strings with line numbers, within limits that count each use of an alias.

Every scalar remains a string, which the schema then converts. So `password: 012345` keeps its zero, and a camera can
be named `off`.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import yaml
from yaml.composer import Composer
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.resolver import BaseResolver

from edgegmm.settings.errors import ConfigIssue, KeyPath, SettingsError
from edgegmm.settings.keys import SOURCE_KEYS
from edgegmm.settings.loader.interpolation import Environment, InterpolationError, escape_variables, unescape_variables

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
MAX_CHARACTERS = 2 * MAX_BYTES
QUOTE_HINT = "put the value in 'single quotes'"

_DEPTH_MESSAGE = f"values may be nested at most {MAX_DEPTH} deep"
_SIZE_MESSAGE = (
    f"a configuration may have at most {MAX_VALUES:,} values and {MAX_CHARACTERS:,} characters, "
    "counting each use of an alias"
)
_NULLS = ("null", "Null", "NULL", "~")
_CURLY_QUOTES = "“”„‘’«»"
_UNICODE_SPACES = dict.fromkeys(map(ord, "\xa0\u2002\u2003\u2007\u2009\u202f\u3000"), " ")
_LINE_PREFIX = re.compile(r"(?:\s|-(?=\s))*+(?:[^:#'\"]*:(?:\s+|$))?")  # indentation, dashes and key


class MappingNode(dict[str, Any]):
    def __init__(self, line: int | None = None) -> None:
        super().__init__()
        self.line = line
        self.lines: dict[str, int | None] = {}

    def put(self, key: str, value: object, line: int | None) -> None:
        self[key] = value
        self.lines[key] = line


class SequenceNode(list[Any]):
    lines: list[int]


class EmptyValue(str):
    """The value of a key with nothing after it, as distinct from "" and null."""


class InvalidValue(str):
    """Replaces a value whose issue has been reported, so that it causes no second one."""


def get_key_line(node: object, key: str) -> int | None:
    return node.lines.get(key, node.line) if isinstance(node, MappingNode) else None


def merge_mappings(*layers: Mapping[str, object]) -> MappingNode:
    """Return the union of `layers`. Later layers take precedence."""
    merged = MappingNode(getattr(layers[-1], "line", None))
    for layer in layers:
        for key, value in layer.items():
            merged.put(key, value, get_key_line(layer, key))
    return merged


def read_text(path: Path) -> str:
    """Return the file's text with LF line endings and plain spaces, or raise SettingsError."""
    line = None
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) <= MAX_BYTES:
            text = data.decode(json.detect_encoding(data)).lstrip("\ufeff")  # YAML allows the same encodings as JSON
            return "\n".join(map(_normalize_spaces, re.split("\r\n|\r|\n", text)))
        message = f"a configuration may be at most {MAX_BYTES:,} bytes"
    except OSError as error:
        message = f"cannot read the configuration: {error.strerror}"
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = "this line is not UTF-8; save the file as plain UTF-8 text"
    raise SettingsError([ConfigIssue(line, (), message)], str(path))


def _normalize_spaces(line: str) -> str:
    """Replace tabs before a comment, and the no-break spaces that indent text copied from a web page."""
    line = line.rstrip()
    if (content := line.lstrip()).startswith("#"):
        return content.rjust(len(line))
    end = match.end() if (match := _LINE_PREFIX.match(line)) else 0
    return line[:end].translate(_UNICODE_SPACES) + line[end:]


def parse_yaml(text: str, environment: Environment) -> tuple[Any, list[ConfigIssue]]:
    """Return the tree and its issues. After a syntax error or an exceeded limit, the tree is an InvalidValue."""
    text = escape_variables(text)
    lines = re.split("[\n\x85\u2028\u2029]", text)  # YAML's line breaks
    converter = _NodeConverter(lines, environment)

    def make_issue(line_index: int, message: str) -> ConfigIssue:
        """Name the line's key, but never its value, which may be a password."""
        line_index = min(line_index, len(lines) - 1)
        key = re.match(r"[\s-]*([\w -]{1,100}):", lines[line_index][:300])
        return ConfigIssue(line_index + 1, (key[1].strip(),) if key else (), message)

    tab_message = "this line is indented with a tab, which YAML forbids; use spaces"
    if issues := [make_issue(index, tab_message) for index, line in enumerate(lines) if re.match(r"[ -]*\t", line)]:
        return InvalidValue(), issues
    try:
        return converter.convert_documents(list(yaml.compose_all(text, _BoundedLoader))), converter.issues  # type: ignore[arg-type]
    except yaml.reader.ReaderError as error:
        issue = make_issue(
            text.encode().count(b"\n", 0, error.position), "this line holds a control character; delete it"
        )
    except yaml.MarkedYAMLError as error:
        # libyaml detects an unterminated construct at a later line than the one to correct.
        is_unterminated = re.search("quoted|flow|simple key", error.context or "")
        mark = error.context_mark if is_unterminated else error.problem_mark
        issue = make_issue(mark.line if mark else 0, _explain_syntax_error(error))
    return InvalidValue(), [issue]


def _explain_syntax_error(error: yaml.MarkedYAMLError) -> str:
    if isinstance(error, _StructureError):
        return str(error.problem)
    if "cannot start any token" in str(error.problem):
        return f"a character here is reserved in YAML; delete it if it is a Markdown fence, or {QUOTE_HINT}"
    if "nesting" in str(error.problem):  # libyaml scans ahead, and may reach its own limit first
        return _DEPTH_MESSAGE
    return (
        f"invalid YAML: {' '.join(filter(None, (error.problem, error.context)))}; check the indentation, brackets "
        f"and `key: value` colons here and on the line above, or {QUOTE_HINT}"
    )


class _StructureError(yaml.MarkedYAMLError):
    """`problem` is the complete message."""


def _abort_parsing(mark: Any, message: str) -> NoReturn:
    raise _StructureError(problem=message, problem_mark=mark)


class _BoundedLoader(Composer, CParser, BaseResolver):  # type: ignore[misc]
    """libyaml's parser with PyYAML's Python composer: the C composer's recursion can overflow the stack."""

    def __init__(self, text: str) -> None:
        CParser.__init__(self, text)
        Composer.__init__(self)
        BaseResolver.__init__(self)
        self._depth = 0
        self._node_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        self._node_count += 1
        if self._depth > MAX_DEPTH or self._node_count > MAX_VALUES:
            _abort_parsing(event.start_mark, _DEPTH_MESSAGE if self._depth > MAX_DEPTH else _SIZE_MESSAGE)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:  # PyYAML's message would quote the text, which may be a password
                message = f"* starts a YAML alias, and no &anchor above matches it; if this is text, {QUOTE_HINT}"
                _abort_parsing(event.start_mark, message)
            return super().compose_node(parent, index)
        self.anchors.pop(event.anchor, None)  # YAML allows an anchor to be redefined; PyYAML does not
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        node.tag = event.tag or ""  # only an explicit tag
        return node


class _NodeConverter:
    """Converts composed nodes, expanding aliases, merge keys and variables."""

    def __init__(self, lines: list[str], environment: Environment) -> None:
        self.issues: list[ConfigIssue] = []
        self._lines = lines
        self._environment = environment
        self._scalars: dict[yaml.Node, str | None] = {}  # an alias has the value computed at its anchor
        self._value_count = 0
        self._character_count = 0

    def convert_documents(self, documents: list[yaml.Node]) -> object:
        documents = [node for node in documents if node.value != "" or node.tag]
        for extra in documents[1:]:
            self._report(extra, (), "`---` starts a second document here; delete it")
        return self._convert(documents[0], (), 0) if documents else EmptyValue()

    def _convert(self, node: yaml.Node, path: KeyPath, depth: int) -> object:
        self._enforce_limits(node, depth, "")
        if node.tag and not node.tag.startswith("tag:yaml.org,2002:"):
            fix = "use ${NAME} or `password_file`" if node.tag == "!secret" else f"if this is text, {QUOTE_HINT}"
            return self._report(node, path, f"a value that starts with ! is a YAML tag, and none is supported; {fix}")
        if isinstance(node, yaml.MappingNode):
            return self._convert_mapping(node, path, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            sequence = SequenceNode(self._convert(item, path, depth + 1) for item in node.value)
            sequence.lines = [item.start_mark.line + 1 for item in node.value]
            return sequence
        if node not in self._scalars:
            self._scalars[node] = self._convert_scalar(node, path)
        self._character_count += len(self._scalars[node] or "")
        if self._character_count > MAX_CHARACTERS:
            _abort_parsing(node.start_mark, _SIZE_MESSAGE)
        return self._scalars[node]

    def _convert_mapping(self, node: yaml.MappingNode, path: KeyPath, depth: int) -> MappingNode:
        mapping = MappingNode(node.start_mark.line + 1)
        merged: list[MappingNode] = []
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                _abort_parsing(key_node.start_mark, f"a key must be plain text; if this is a value, {QUOTE_HINT}")
            key = unescape_variables(key_node.value)
            self._enforce_limits(key_node, depth, key)
            value = self._convert(value_node, (*path, key), depth)
            if key == "<<" and not key_node.style:
                layers = value if isinstance(value, list) else [value]
                merged += [layer for layer in layers if isinstance(layer, MappingNode)]
                if not all(isinstance(layer, MappingNode | InvalidValue) for layer in layers):
                    self._report(key_node, (*path, key), "only a section can be merged; write `<<: *anchor`")
            elif node.flow_style and isinstance(value, EmptyValue) and self._get_text_after(key_node)[:1] != ":":
                # The key is not printed: it may be the second half of a password.
                self._report(key_node, path, f"inside braces, write `key: value`; if a value has a comma, {QUOTE_HINT}")
            elif key in mapping:
                fix = f"this key is repeated: it is also on line {mapping.lines[key]}; merge the two, or remove one"
                self._report(key_node, (*path, key), fix)
            else:
                mapping.put(key, value, key_node.start_mark.line + 1)
        return merge_mappings(*reversed(merged), mapping) if merged else mapping

    def _convert_scalar(self, node: Any, path: KeyPath) -> str | None:
        text: str = node.value
        if not node.style and not node.tag:
            if message := self._check_plain_scalar(node, path[-1] if path else ""):
                return self._report(node, path, message)
            if not text or text in _NULLS:
                return None if text else EmptyValue()
        if node.style in ("|", ">"):
            text = text.rstrip("\n")
        if frigate := re.search(r"\{(FRIGATE_\w+)\}", text):
            return self._report(node, path, f"this is Frigate's syntax for a variable; write ${{{frigate[1]}}}")
        try:
            expanded = self._environment.expand_variables(text)
        except InterpolationError as error:
            return self._report(node, path, str(error), from_environment=True)
        # An empty login means none. Any other empty variable is an error: it could disable a privacy area.
        if text and not expanded and ":-" not in text and path[-1:] not in (("username",), ("password",)):
            message = f"{unescape_variables(text)} is empty; give it a value"
            return self._report(node, path, message, from_environment=True)
        return expanded

    def _check_plain_scalar(self, node: Any, key: str) -> str | None:
        """Return a message if the unquoted scalar is valid YAML but probably not the intended value."""
        text = node.value
        if len(text) > 1 and text[0] in _CURLY_QUOTES and text[-1] in _CURLY_QUOTES:
            return "these quotes are curly, so YAML takes them as part of the value; type straight ones"
        if re.fullmatch(r"\$[A-Z_][A-Z0-9_]*", text) and text[1:] in os.environ:
            return f"for the variable, write ${{NAME}} with braces; for the literal text, {QUOTE_HINT}"
        if key in SOURCE_KEYS and re.match(r"\s+#\S*@", self._get_text_after(node)):
            return f"YAML takes a space and # as the start of a comment, which truncates this URL; {QUOTE_HINT}"
        if key == "password" and not text:
            has_anchor = node.end_mark.index > node.start_mark.index
            if has_anchor or re.match(r"\s*#\S", self._get_text_after(node)):
                return f"YAML reads no value here, because & and # are special; {QUOTE_HINT}"
        elif key in ("password", *SOURCE_KEYS) and node.end_mark.line > node.start_mark.line:
            return "the next line is indented further, so YAML joins it to this value; align it with this key"
        return None

    def _get_text_after(self, node: yaml.Node) -> str:
        mark = node.end_mark
        return self._lines[mark.line][mark.column : mark.column + 80] if mark.line < len(self._lines) else ""

    def _enforce_limits(self, node: yaml.Node, depth: int, text: str) -> None:
        self._value_count += 1
        self._character_count += len(text)
        if depth > MAX_DEPTH:
            _abort_parsing(node.start_mark, f"{_DEPTH_MESSAGE}, counting aliases")
        if self._value_count > MAX_VALUES or self._character_count > MAX_CHARACTERS:
            _abort_parsing(node.start_mark, _SIZE_MESSAGE)

    def _report(self, node: yaml.Node, path: KeyPath, message: str, from_environment: bool = False) -> InvalidValue:
        self.issues.append(ConfigIssue(node.start_mark.line + 1, path, message, from_environment))
        return InvalidValue()
