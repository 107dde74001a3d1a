"""The protos' comments. Descriptors come without them, but the generated code has docstrings."""

import ast
import importlib
import inspect
from functools import cache
from itertools import pairwise

from betterproto2.casing import snake_case
from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor


def comment_on(part: Descriptor | FieldDescriptor | MethodDescriptor) -> str:
    if isinstance(part, Descriptor):
        return _docstrings(part.file.package)[part.name]
    if isinstance(part, FieldDescriptor):
        package, owner, _ = part.full_name.rsplit(".", 2)
    else:
        package, owner = part.containing_service.file.package, f"{part.containing_service.name}Stub"
    return _docstrings(package)[f"{owner}.{snake_case(part.name)}"]


@cache
def _docstrings(package: str) -> dict[str, str]:
    """By `Class` or `Class.member`. Python keeps no docstring of a field, so this reads source."""
    source = inspect.getsource(importlib.import_module(f"kubetide.api.{package}"))
    found = {}
    for owner in ast.parse(source).body:
        if not isinstance(owner, ast.ClassDef):
            continue
        found[owner.name] = ast.get_docstring(owner) or ""
        for member, following in pairwise([*owner.body, None]):
            match member, following:
                case ast.AsyncFunctionDef(name=name) as method, _:
                    found[f"{owner.name}.{name}"] = ast.get_docstring(method) or ""
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                    found[f"{owner.name}.{name}"] = inspect.cleandoc(text).strip()
    return found
