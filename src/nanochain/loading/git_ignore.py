"""What git ignores in a folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_MAX_RULE_FILE_BYTES = 1_000_000
_ANY_NAME = "a name that only a wildcard matches"


@dataclass(frozen=True)
class IgnoreRules:
    """The ignore files that apply in one folder, innermost first, each with the folder that it speaks of."""

    files: tuple[tuple[Path, "GitIgnoreSpec"], ...] = ()

    @classmethod
    def for_root(cls, root: Path) -> "IgnoreRules":
        """The rules in the folder that the user chose, with those from the folders above it in its repository.

        A folder that is ignored as a whole, such as `data/`, was chosen in spite of git, so no rule applies.
        """
        folders = [root, *root.parents]
        depth = next((depth for depth, folder in enumerate(folders) if _exists(folder / ".git")), None)
        rules = cls()
        if depth is not None:
            repository = folders[depth]
            rules = rules._with_file(repository, repository / ".git/info/exclude")
            for level in range(depth, 0, -1):
                rules = rules.within(folders[level])
                if rules.ignores(folders[level - 1], is_folder=True):
                    rules = cls()
                    break
        rules = rules.within(root)
        if depth != 0 and rules.ignores(root / _ANY_NAME, is_folder=False):
            return cls()
        return rules

    def within(self, folder: Path) -> "IgnoreRules":
        """These rules, and those of the folder's own .gitignore."""
        return self._with_file(folder, folder / ".gitignore")

    def ignores(self, path: Path, is_folder: bool) -> bool:
        """Whether the innermost rule that matches the path ignores it."""
        for folder, spec in self.files:
            relative = "/".join(path.parts[len(folder.parts) :])
            if is_folder:
                relative += "/"
            verdict = spec.check_file(relative).include
            if verdict is not None:
                return verdict
        return False

    def _with_file(self, folder: Path, file: Path) -> "IgnoreRules":
        try:
            if not file.is_file():
                return self
            with file.open(encoding="utf-8-sig", errors="replace") as rule_file:
                lines = rule_file.read(_MAX_RULE_FILE_BYTES).splitlines()
        except OSError:
            return self  # as git does
        from pathspec import GitIgnoreSpec

        spec = GitIgnoreSpec([])
        for line in lines:
            try:
                spec += GitIgnoreSpec.from_lines([line])
            except ValueError:
                continue  # To git, a malformed pattern matches nothing.
        return IgnoreRules(((folder, spec), *self.files))


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False
