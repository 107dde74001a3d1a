"""Finds the cluster and the credentials for it, as kubectl would."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

from kubetide.core.errors import StartupError

# An exec plugin runs with no limit of its own.
_LOAD_SECONDS = 30


class CredentialsError(Exception):
    pass


@dataclass(frozen=True)
class Credentials:
    kubeconfig: str | None
    """Paths, joined as in $KUBECONFIG. None stands for the pod's service account."""
    context: str | None = None

    @classmethod
    def find(cls, kubeconfig: Path | None, context: str | None) -> "Credentials":
        named = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
        paths = named or os.path.expanduser("~/.kube/config")
        if any(os.path.isfile(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
            return cls(paths, context)
        if "KUBERNETES_SERVICE_HOST" in os.environ and not named and not context:
            return cls(None)
        raise StartupError(
            f"there is no kubeconfig at {paths}. "
            "Give one with --kubeconfig, or try kubetide without a cluster by adding --demo."
        )

    async def load(self) -> Configuration:
        """Reads the files and runs any exec plugin afresh, so calling it again renews all."""
        configuration = Configuration()
        try:
            async with asyncio.timeout(_LOAD_SECONDS):
                if self.kubeconfig is None:
                    config.load_incluster_config(configuration, try_refresh_token=False)
                else:
                    await config.load_kube_config(
                        self.kubeconfig, self.context, configuration, persist_config=False
                    )
        except TimeoutError:
            raise CredentialsError(f"the exec plugin took over {_LOAD_SECONDS} s") from None
        except Exception as error:
            # The loader lets through whatever a malformed file or a plugin makes it raise.
            origin = self.kubeconfig or "the pod's service account"
            cause = " ".join(str(getattr(error, "problem", error)).split())
            raise CredentialsError(f"cannot load {origin}: {cause}") from None
        return configuration
