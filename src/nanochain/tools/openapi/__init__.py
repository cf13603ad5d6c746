"""An OpenAPI or Swagger spec as tools, one for each operation."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from nanochain._core.http import MAX_BYTES, TIMEOUT, is_url
from nanochain.errors import InputError, warn
from nanochain.tools.choosing import Names, allowed_to_write, included
from nanochain.tools.openapi.access import Access
from nanochain.tools.openapi.spec import Operation, Source, Spec, read_operations, reported
from nanochain.tools.openapi.tool import OperationTool
from nanochain.tools.tool import Tool


class EditedSpec(NamedTuple):
    """A spec whose operations a Tool Directory has already read and changed, and the problems that it met."""

    document: Spec
    operations: list[Operation]
    problems: list[str]


def load_openapi_tools(
    spec: Source | Mapping[str, Any] | EditedSpec,
    *,
    base_url: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    include: Names | None = None,
    allow_writes: bool | Names = False,
    http_client: Any = None,
    timeout: float = TIMEOUT,
    max_response_bytes: int = MAX_BYTES,
) -> list[Tool]:
    """Make one tool for each operation of a Swagger 2 or OpenAPI 3 spec.

    A broken operation is skipped with a NanochainWarning.

    Args:
        spec: A path or URL of JSON or YAML, or a dict.
        base_url: Replaces the spec's server URL, path and all.
        parameters: Values hidden from the model, by the name of a parameter, body field, security scheme
            or server variable, or by a nested field's path, such as "tasks.owner_id".
        headers: Sent with every call.
        include: Tool names, operation ids, tags, paths or "GET /path"; `*` matches anything.
        allow_writes: True, or the operations that may write without approval.
        http_client: An httpx2 or httpx client, sync or async.
        timeout: Seconds for one call.
        max_response_bytes: Where a response is cut.

    Raises:
        InputError: The spec cannot be read, or none of its operations loads.
    """
    if isinstance(spec, EditedSpec):
        document, operations, problems = spec
    else:
        # The headers are meant for the API, and the spec may be hosted by someone else.
        is_apis_own = is_url(spec) and urlsplit(str(spec))[:2] == urlsplit(base_url or "")[:2]
        document, problems = Spec(spec, http_client, headers if is_apis_own else None), []
        operations = read_operations(document, problems)
    if not (timeout > 0 and max_response_bytes > 0):
        raise InputError("timeout and max_response_bytes must be above 0.")
    access = Access(document, base_url, parameters or {}, headers or {}, http_client)
    labels = {each.name: [each.name, each.id, each.endpoint] for each in operations}
    writers = allowed_to_write(allow_writes, labels)
    chosen = included(include, {each.name: [*labels[each.name], each.path, *each.tags] for each in operations})
    tools: list[Tool] = []
    notices: list[str] = []
    for operation in operations:
        if operation.name not in chosen:
            continue
        with reported(document, operation.endpoint, problems, operation.id):
            may_write = operation.name in writers
            tool = OperationTool(operation, access, may_write=may_write, timeout=timeout, max_bytes=max_response_bytes)
            tools.append(tool)
            notices += tool._nested.notices
    if problems and not tools:
        raise InputError(f"No operation could be loaded. {problems[0]}")
    for problem in dict.fromkeys(problems + notices):
        warn(problem)
    return tools
