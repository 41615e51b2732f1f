"""A GraphQL answer, whose status says little: most servers answer 200 whatever happened."""

from dataclasses import replace

from controller.actions.http.comparison import values_at
from controller.api.canonical import canonical
from controller.connections.http_errors import graphql_codes, graphql_errors
from controller.connections.http_response import Response

WITH_ERRORS = "with errors"


def graphql_problem(response: Response) -> str | None:
    """None for a good answer. Otherwise words that go after "answered 200"."""
    if response.unreadable:
        return f"with a body of no use, as {response.unreadable}"
    body = response.body if isinstance(response.body, dict) else {}
    if body.get("errors"):
        return WITH_ERRORS
    return None if isinstance(body.get("data"), dict) else "with neither GraphQL's data nor its errors"


def errors_in_data(response: Response) -> str | None:
    """Where a mutation's own result lists errors, which is how Shopify and GitLab refuse one."""
    data = response.body.get("data") if isinstance(response.body, dict) else None
    for field, result in data.items() if isinstance(data, dict) else ():
        for name, value in result.items() if isinstance(result, dict) else ():
            if isinstance(value, list) and value and (name == "errors" or name.endswith("Errors")):
                return f"data.{field}.{name}"
    return None


def only_errors(response: Response) -> Response:
    """For quoting: without the data beside them, which may hold a new credential."""
    errors = response.body.get("errors") if isinstance(response.body, dict) else None
    if not errors and (path := errors_in_data(response)):
        errors = values_at(response.body, [path])[0][1]
    return replace(response, body=errors or None, text=canonical(errors) if errors else "")


def may_have_run(response: Response) -> bool:
    """For an answer with errors. The specification leaves out `data` only if execution never began."""
    errors = graphql_errors(response.body)
    # Shopify and GitHub leave it out after a crash too.
    has_crashed = "INTERNAL_SERVER_ERROR" in graphql_codes(response.body) or any(
        str(error.get("message")).startswith("Something went wrong") for error in errors
    )
    return "data" in response.body or has_crashed or any(error.get("path") for error in errors)
