"""An administrator's synchronous client for a test API server."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import urllib3

from tests.support.waiting import wait_until

Json = dict[str, Any]
RBAC = "/apis/rbac.authorization.k8s.io/v1"


class ApiError(RuntimeError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Grant:
    """A service account's rights on events."""

    api: "KubeApi"
    binding_path: str
    user: str
    verbs: Sequence[str]
    namespace: str | None

    def revoke(self) -> None:
        """Returns once the rights are gone, so no other grant may give the same ones."""
        self.api.request("DELETE", self.binding_path)
        wait_until(lambda: not any(self._decisions()), f"{self.user} to lose {self.verbs}")

    def in_effect(self) -> bool:
        return all(self._decisions())

    def _decisions(self) -> list[bool]:
        return [self.api.allows(self.user, verb, self.namespace) for verb in self.verbs]


class KubeApi:
    """Safe to share between threads."""

    def __init__(self, url: str, ca_file: Path, admin_token: str) -> None:
        self.url = url
        self.ca_file = ca_file
        self.admin_token = admin_token
        self._pool = urllib3.PoolManager(
            ca_certs=str(ca_file), maxsize=32, retries=False, timeout=60
        )

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        token: str | None = None,
        content_type: str | None = None,
    ) -> Json:
        """Sends JSON (bytes go as they are; PATCH is a merge patch). Raises `ApiError`."""
        usual_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        response = self._pool.request(
            method,
            self.url + path,
            body=body,
            headers={
                "Authorization": f"Bearer {token or self.admin_token}",
                "Content-Type": content_type or usual_type,
            },
        )
        is_json = "json" in response.headers.get("Content-Type", "")
        answer = response.json() if is_json else {"message": response.data.decode()}
        if response.status >= 400:
            message = f"{method} {path}: {response.status} {answer.get('message')}"
            raise ApiError(response.status, message)
        return answer

    def head(self) -> int:
        """The resourceVersion of a list of events made now."""
        return int(self.request("GET", "/api/v1/events?limit=1")["metadata"]["resourceVersion"])

    def create_namespace(self, name: str | None = None) -> str:
        name = name or _unique("test")
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        return name

    def create_event(self, namespace: str, name: str | None = None, **fields: Any) -> Json:
        """Creates a Normal event about the pod web-0. `fields` replace top-level fields."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        body = {
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": namespace,
                "name": "web-0",
            },
            "type": "Normal",
            "reason": "Started",
            "message": "Started container web",
            "source": {"component": "kubelet", "host": "node-1"},
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
            **fields,
            "metadata": {"name": name or _unique("event"), **fields.get("metadata", {})},
        }
        return self.request("POST", f"/api/v1/namespaces/{namespace}/events", body)

    def patch_event(self, event: Json, **fields: Any) -> Json:
        return self.request("PATCH", _event_path(event), fields)

    def delete_event(self, event: Json) -> None:
        self.request("DELETE", _event_path(event))

    def service_account_token(
        self, namespace: str, name: str, audiences: Sequence[str] = ()
    ) -> str:
        """A new token for the account, which is created if need be."""
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        try:
            self.request("POST", accounts, {"metadata": {"name": name}})
        except ApiError as error:
            if error.status != 409:
                raise
        body = {"spec": {"audiences": list(audiences)}}
        return self.request("POST", f"{accounts}/{name}/token", body)["status"]["token"]

    def grant(
        self,
        account_namespace: str,
        account: str,
        verbs: Sequence[str],
        namespace: str | None = None,
    ) -> Grant:
        """Gives rights on events in a namespace, or everywhere, and waits until they hold."""
        name = _unique(account)
        kind = "Role" if namespace else "ClusterRole"
        roles = f"{RBAC}/namespaces/{namespace}/roles" if namespace else f"{RBAC}/clusterroles"
        bindings = roles.removesuffix("s") + "bindings"
        rule = {"apiGroups": [""], "resources": ["events"], "verbs": list(verbs)}
        self.request("POST", roles, {"metadata": {"name": name}, "rules": [rule]})
        subject = {"kind": "ServiceAccount", "namespace": account_namespace, "name": account}
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name}
        self.request(
            "POST", bindings, {"metadata": {"name": name}, "roleRef": role, "subjects": [subject]}
        )
        user = f"system:serviceaccount:{account_namespace}:{account}"
        grant = Grant(self, f"{bindings}/{name}", user, verbs, namespace)
        wait_until(grant.in_effect, f"{user} to gain {verbs}")
        return grant

    def allows(self, user: str, verb: str, namespace: str | None = None) -> bool:
        """Whether RBAC lets the user do this to events."""
        attributes = {"verb": verb, "resource": "events", "namespace": namespace}
        review = self.request(
            "POST",
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            {"spec": {"user": user, "resourceAttributes": attributes}},
        )
        return review["status"]["allowed"]


def _unique(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(5)}"


def _event_path(event: Json) -> str:
    return "/api/v1/namespaces/{namespace}/events/{name}".format_map(event["metadata"])
