"""Configuration issues, collected into one error."""

from collections.abc import Iterable
from dataclasses import dataclass

from edgegmm.errors import UserError

MAX_REPORTED_ISSUES = 50

KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class ConfigIssue:
    """`message` states the problem and its fix, and never quotes text that might be a secret."""

    line: int | None
    path: KeyPath
    message: str
    from_environment: bool = False  # a variable or file is missing in this process, but may exist for the daemon

    def format_line(self, file: str = "") -> str:
        location = f"{file}:{self.line}" if file and self.line else file
        return ": ".join(part for part in (location, ".".join(map(sanitize_key, self.path)), self.message) if part)


class SettingsError(UserError, ValueError):
    def __init__(self, issues: Iterable[ConfigIssue], file: str = "") -> None:
        # A key under `defaults`, or under an anchor, is one issue however many cameras use it.
        unique: dict[object, ConfigIssue] = {}
        for issue in issues:
            unique.setdefault((issue.line or issue.path, issue.path[-1:], issue.message), issue)
        self.issues = sorted(unique.values(), key=lambda issue: issue.line or 0)
        lines = [issue.format_line(file) for issue in self.issues[:MAX_REPORTED_ISSUES]]
        if len(self.issues) > MAX_REPORTED_ISSUES:
            lines.append(f"... and {len(self.issues) - MAX_REPORTED_ISSUES} more")
        super().__init__("\n".join(lines), status=2)

    def format_message(self) -> str:
        """Return `file:line:` lines with no prefix, for editors, and no redaction, which would alter sample URLs."""
        return str(self)


def sanitize_key(key: str) -> str:
    """Return `key` in a form that is safe to print: with no space after its colon, a key includes its value."""
    for separator in ":=":
        if separator in key:
            key = f"{key.partition(separator)[0]}{separator}..."
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in key[:100])
