"""Writes docs/reference/python.md from the package's docstrings. `make docs` runs it.

It reads the source and imports nothing, so it needs neither a build nor PyTorch.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/reference/python.md"
PACKAGES = "tensorwell", "tensorwell.checkpoint", "tensorwell.huggingface", "tensorwell.lightning"
OPENING = """# Python reference

```python
import tensorwell as tw

help(tw.Loader)
```

This page is generated from the package's docstrings, so `help` shows the same text."""

Definition = ast.ClassDef | ast.FunctionDef


def parse(module: str) -> ast.Module:
    path = ROOT / "python" / module.replace(".", "/")
    return ast.parse(
        (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    )


def public_definitions(package: str) -> Iterator[Definition]:
    """Those that `__all__` names, in its order."""
    body = parse(package).body
    homes = {
        alias.name: str(node.module)
        for node in ast.walk(ast.Module(body, []))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    (names,) = (
        ast.literal_eval(node.value)
        for node in body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    )
    for name in names:
        *_, last = (
            n
            for n in parse(homes.get(name, package)).body
            if isinstance(n, Definition) and n.name == name
        )
        yield last


def parameters(definition: Definition) -> list[str]:
    """With their defaults. A class has those of its `__init__`, or else its dataclass fields."""
    if isinstance(definition, ast.FunctionDef):
        for node in ast.walk(definition.args):
            if isinstance(node, ast.arg):
                node.annotation = None
        return [re.sub(r"^self(, )?", "", ast.unparse(definition.args))]
    for member in definition.body:
        if isinstance(member, ast.FunctionDef) and member.name == "__init__":
            return parameters(member)
    return [
        "*"
        if "KW_ONLY" in ast.unparse(field.annotation)
        else "=".join(ast.unparse(part) for part in (field.target, field.value) if part)
        for field in definition.body
        if isinstance(field, ast.AnnAssign)
    ]


def as_markdown(docstring: str) -> Iterator[str]:
    """A section such as `Args:` becomes a table, or a paragraph if its lines have no names."""
    for block in re.split(r"\n\n(?! )", docstring):
        section = re.fullmatch(r"(\w+):\n( .*)", block, re.DOTALL)
        if not section:
            yield block
            continue
        title, text = section[1].replace("Args", "Argument"), textwrap.dedent(section[2])
        entries = [" ".join(entry.split()).partition(": ") for entry in re.split(r"\n(?! )", text)]
        if all(re.fullmatch(r"[\w.*]+(, [\w.*]+)*", name) and rest for name, _, rest in entries):
            rows = (f"| `{name}` | {rest.replace('|', '&#124;')} |" for name, _, rest in entries)
            yield "\n".join([f"| {title} | Meaning |", "|---|---|", *rows])
        else:
            yield f"**{title}:** {text}"


def describe(definition: Definition, owner: str, heading: str) -> Iterator[str]:
    docstring = ast.get_docstring(definition)
    assert docstring, f"{owner}.{definition.name} has no docstring"
    yield f"{heading} `{owner}.{definition.name}`"
    decorators = map(ast.unparse, definition.decorator_list)
    listed = parameters(definition)
    if listed and not any(name.endswith("property") for name in decorators):
        call = f"{definition.name}({', '.join(listed)})"
        yield f"```text\n{textwrap.fill(call, 100, subsequent_indent='    ')}\n```"
    yield from as_markdown(docstring)
    for member in definition.body if isinstance(definition, ast.ClassDef) else ():
        # Methods that only a framework calls have no docstring.
        if (
            isinstance(member, ast.FunctionDef)
            and member.name[0] != "_"
            and ast.get_docstring(member)
        ):
            yield from describe(member, definition.name, f"{heading}#")


def page() -> str:
    blocks = [OPENING]
    for package in PACKAGES:
        blocks += [f"## `{package}`", str(ast.get_docstring(parse(package)))]
        for definition in public_definitions(package):
            blocks += describe(definition, package, "###")
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
