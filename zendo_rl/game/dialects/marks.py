"""The Markdown and LaTeX that models put around an action."""

import re

MARK = "\t"  # takes a mark's place: it is white space, yet still shows where a marked span ended

_MAY_BE_MARKED = re.compile(r"[\\*`$_“”×]")
_GROUP = re.compile(
    r"(?P<opens>\\(?:boxed|text(?:tt|bf|it|rm|sf)?|math(?:tt|bf|it|rm|sf)|operatorname|mbox)\s*\{)|\\.|[{}]"
)
# A model that loops may repeat one character 100,000 times, so no pattern may start anew within a run.
_MARKS = re.compile(
    r"```[a-z]*(?=[ \t]*\r?\n)|[*`$]|\\[][()]|(?<![\w\\])_(?:_+|(?=\w))|(?<=[\w)])(?<!_)_++(?!\w|\{)"
)
_SPACING = re.compile(r"\\(?:left|right|q?quad)(?![a-z_])|(?<!\\)\\[,;:! ]|\\(?=[{}])")
_RESPELLED = re.compile(r"\b\w++(?:\\_\w++)+|\bx_(?:\d|\{\d\})|(?:\\times|×)\s*\d+")
_QUOTES = str.maketrans("“”", '""')


def unmarked(text: str) -> str:
    """Everything else stays where it was, so a position in the result is one in `text`."""
    if not _MAY_BE_MARKED.search(text):
        return text
    text = _RESPELLED.sub(_respelled, text.translate(_QUOTES))
    text = _MARKS.sub(lambda mark: MARK * len(mark[0]), _without_commands(text))
    return _SPACING.sub(lambda space: " " * len(space[0]), text)


def _respelled(word: re.Match[str]) -> str:
    if word[0].startswith(("\\times", "×")):
        return f"x{re.sub(r'\D', '', word[0])}".rjust(len(word[0]))
    return re.sub(r"^x\\?_\{?(\d)\}?$", r"x\1", word[0]).replace("\\", "").ljust(len(word[0]))


def _without_commands(text: str) -> str:
    """`\\boxed{…}` and its kin go, with the brace that closes each."""
    letters, is_command = list(text), []
    for found in _GROUP.finditer(text):
        if found["opens"] or found[0] == "{":
            is_command.append(bool(found["opens"]))
        if found["opens"] or (found[0] == "}" and is_command and is_command.pop()):
            letters[found.start() : found.end()] = MARK * len(found[0])
    return "".join(letters)
