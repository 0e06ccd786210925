"""YAML with every value left as text, for its setting to interpret: `no` and `007` are not guessed at."""

from typing import Any

import yaml

Key = tuple[str | int, ...]

MAX_DEPTH = 16
MAX_VALUES = 100_000
_TOO_DEEP = f"nested past the limit of {MAX_DEPTH} levels"


class YamlError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def parse(text: str, allows_repeats: bool = False) -> tuple[Any, dict[Key, int]]:
    """The document, and the line of each key in it."""
    lines: dict[Key, int] = {}

    def value(node: yaml.Node, key: Key) -> Any:
        line = lines.setdefault(key, node.start_mark.line + 1)
        if len(key) > MAX_DEPTH or len(lines) > MAX_VALUES:
            raise YamlError(line, f"past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [value(item, (*key, index)) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.ScalarNode):
            return None if not node.style and node.value in ("", "~", "null", "Null", "NULL") else node.value
        mapping = {}
        for name_node, item in node.value:
            name, line = str(name_node.value), name_node.start_mark.line + 1
            if name in mapping and not allows_repeats:
                raise YamlError(line, f"{name} is set twice, first on line {lines[*key, name]}")
            lines[*key, name] = line
            mapping[name] = value(item, (*key, name))
        return {name: item for name, item in mapping.items() if item is not None}

    try:
        _refuse_deep_nesting(text)
        root = yaml.compose(text, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        if "nesting" in str(error.problem):  # the scanner reads ahead, and meets a limit of its own
            raise YamlError(line + 1, _TOO_DEEP) from None
        has_tab = "\t" in "".join(text.splitlines()[line : line + 1])
        hint = "; indent with spaces, not tabs" if has_tab else "; quote a value that has * or : in it"
        raise YamlError(line + 1, f"not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise YamlError(1, "not valid YAML: save it as UTF-8 text") from None
    return (value(root, ()) if root else None), lines


def _refuse_deep_nesting(text: str) -> None:
    """Before composing, which recurses."""
    depth = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise YamlError(event.start_mark.line + 1 if event.start_mark else 1, _TOO_DEEP)
